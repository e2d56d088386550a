"""Find a program on PATH, or install a pinned version from conda-forge into the user's cache."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

from counterfoil.core.errors import SetupError
from counterfoil.programs.child import Child
from counterfoil.programs.locks import try_lock

PINNED = {
    "temporal": "temporalio-cli==1.7.0",
    "opa": "opa==1.17.0",
    "regal": "regal==0.39.0",
}


async def find(name: str) -> Path:
    """The path of one of the `PINNED` programs."""
    if on_path := shutil.which(name):
        return Path(on_path).absolute()
    return await install(name, PINNED[name])


async def install(name: str, spec: str, *, cache: Path | None = None) -> Path:
    """The path of the program `name` in the conda package `spec`, which is downloaded only once."""
    cache = cache or _user_cache()
    prefix = cache / re.sub(r"[^\w.]+", "-", spec)
    # Conda packages embed their prefix, so one cannot be built aside and renamed into place.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin" / name
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{prefix.name}.lock").open("w") as lock:
            print(f"Installing {spec} from conda-forge into {cache} (only once)...", file=sys.stderr)
            while not try_lock(lock):
                await asyncio.sleep(0.1)
            if not complete.exists():
                await _download(name, spec, prefix)
                complete.touch()
    except OSError as error:
        raise SetupError(
            f"Could not install {name}: {error}. Put it on PATH, or set XDG_CACHE_HOME to a writable folder."
        ) from error
    return prefix / "bin" / name


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "counterfoil"


async def _download(name: str, spec: str, prefix: Path) -> None:
    if prefix.exists():  # left by an install that was interrupted
        shutil.rmtree(prefix)
    script = Path(__file__).with_name("download.py")
    child = await Child.start([sys.executable, "-P", script, spec, prefix], log=prefix / "install.log")
    try:
        code = await child.wait()
    finally:
        await child.stop()
    if code != 0:
        cause = child.log_tail(1) or f"exit code {code}"
        raise SetupError(
            f"Could not install {spec} from conda-forge ({cause}). "
            f"Check the network and try again, or put {name} on PATH."
        )
