"""Time `counterfoil import openapi` on a large description, and loading the file that it writes.

    python benchmarks/import_openapi.py [SPEC]

Each figure is a fresh process, start-up included. No request is sent.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STRIPE = Path(__file__).parents[2] / "shared/data/stripe-2023-05.yaml.gz"
RUNS = 3


def measure(label: str, *arguments: str, before: Path | None = None) -> None:
    walls, cpus = [], []
    for _ in range(RUNS):
        if before:
            before.unlink(missing_ok=True)
        start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-c", *arguments], check=True, stdout=subprocess.DEVNULL)
        walls.append(time.perf_counter() - start)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
    print(f"{label:<14}{statistics.median(walls):5.1f} s  ({statistics.median(cpus):.1f} s of CPU)")


def main() -> None:
    spec = Path(sys.argv[1]) if sys.argv[1:] else STRIPE
    if not spec.exists():
        sys.exit(f"Skipped: there is no {spec}. Give the path of an OpenAPI description.")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "tools.yaml"
        command = ["from counterfoil.cli.imports import commands; commands()", "openapi", str(spec)]
        command += ["--out", str(out), "--url", "http://service.invalid"]
        measure("import", *command, before=out)
        measure("import again", *command)
        measure("load_tools", "import sys, counterfoil; counterfoil.load_tools(sys.argv[1])", str(out))


if __name__ == "__main__":
    main()
