"""Install one conda package: `python download.py SPEC PREFIX`.

This runs as a process of its own, so that an install can be interrupted and so that the solver's
memory and native threads do not stay in a long-lived worker.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import rattler


async def download(spec: str, prefix: Path) -> None:
    with tempfile.TemporaryDirectory(dir=prefix) as scratch:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=Path(scratch, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(scratch, "packages"), show_progress=False)


if __name__ == "__main__":
    code = 0
    try:
        asyncio.run(download(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        code = 1
    os._exit(code)  # rattler's threads may still call into Python while the interpreter shuts down
