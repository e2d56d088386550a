"""Time every command, client method and HTTP route on an empty store, then on a full one.

    python -m benchmarks.interfaces [sqlite] [postgresql] [--runs N] [--jobs-at N] [--only TEXT]

It refuses to run if one of them is neither timed nor excluded, with a reason, in `surface.py`.

The "empty" store holds only the runs that the timing itself makes. The full one adds signed copies of real
runs of ten calls, for 500 requesters, and one real run in 500 that waits for approval. Each action is timed
on a real run, beside a live worker with a scripted model. Figures are the median of three.

Commands that read the whole store are timed once, on the way, when it has `--jobs-at` runs.
"""

import argparse
import asyncio
import logging
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.interfaces import catalog, surface
from benchmarks.interfaces.actions import words
from benchmarks.interfaces.desk import Desk, Shell
from counterfoil.store.tables import audit

_REPEATS = 3
_ONE_OPEN_IN = 500
_TARGET_MS = 1000
# From a small process of its own, as a child's peak would otherwise start at that of this one.
_PEAK_KIB = """
import resource, subprocess, sys
job = subprocess.run([sys.executable, "-m", "counterfoil", *sys.argv[1:]], stdout=subprocess.PIPE)
if b" not_judged." not in job.stdout:  # backtest exits 1 for the runs that were erased to time `erase`
    job.check_returncode()
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // (1024 if sys.platform == "darwin" else 1))
"""
_BEGAN = time.monotonic()


def note(text):
    print(f"{time.monotonic() - _BEGAN:4.0f} s  {text}", file=sys.stderr, flush=True)


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for row in rows:
        print(
            f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:,.0f}' for cell in row)} |", flush=True
        )


async def milliseconds(action, desk):
    seconds = []
    while len(seconds) < _REPEATS:
        async with desk.given(action.given) as values:
            for _ in range(_REPEATS if action.reads else 1):
                began = time.perf_counter()
                await action.perform(desk, values)
                seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000


async def time_jobs(desk, kind, only):
    sizes = {
        "chains": await desk.count("runs") + 1,
        "records": await desk.count("audit"),
        "decisions": await desk.count("audit", audit.c.event == "policy_decided"),
    }
    rows = []
    await desk.python("-m", "counterfoil", "runs")  # compiles what --only may have left out
    for line, unit in catalog.JOBS.items():
        if only in f"job {line}":
            began = time.perf_counter()
            output = await desk.python("-c", _PEAK_KIB, *words(line, {"folder": desk.folder}))
            seconds, peak = time.perf_counter() - began, int(output.split()[-1]) / 1024
            name = surface.command_in(line) + (", CSV" if "csv" in line else "")
            rows.append(
                [f"{name}, {kind}", f"{sizes[unit]:,} {unit}", f"{seconds:.1f}", sizes[unit] / seconds, peak]
            )
    return rows


async def main(options, folder):
    def chosen(actions):
        return [action for action in actions if options.only in f"{action.way} {action.label}"]

    (folder / "rules").mkdir()
    (folder / "rules" / "rules.rego").write_text("package rules\n")
    shell, figures, stores, jobs = Shell(folder), defaultdict(list), [], []
    alone = [[action.label, await milliseconds(action, shell)] for action in chosen(catalog.WITHOUT_A_STORE)]

    async def time_all(desk, store):
        note(f"{store}: {await desk.count('runs'):,} runs, {await desk.count('calls'):,} calls")
        stores.append(store)
        for action in chosen(catalog.INTERACTIVE):
            figures[action].append(await milliseconds(action, desk))

    for kind in options.kinds:
        async with Desk.open(kind, folder) as desk:
            await time_all(desk, f"{kind}, empty")
            note("filling")
            await desk.copy_runs(range(options.jobs_at))
            note("whole-store jobs")
            jobs += await time_jobs(desk, kind, options.only)
            note("filling")
            await desk.copy_runs(range(options.jobs_at, options.runs))
            await desk.park_runs(options.runs // _ONE_OPEN_IN)
            await time_all(desk, f"{kind}, full")
    note("done")
    report(figures, stores)
    table(["Without a store", "ms"], alone)
    table(["Whole-store job", "Reads", "Seconds", "A second", "Peak MiB"], jobs)
    print(
        "\nNot timed:",
        *(f"- {way} `{name}`: {why}" for (way, name), why in surface.NOT_TIMED.items()),
        sep="\n",
    )


def report(figures, stores):
    slowest = []
    for way in dict.fromkeys(action.way for action in figures):
        rows = [[action.label, *each] for action, each in figures.items() if action.way == way]
        table([f"{way}, ms", *stores], rows)
        worst = [max(rows, key=lambda row: row[column + 1]) for column in range(len(stores))]
        slowest.append(
            [f"{way}, of {len(rows)}", *(f"{row[n + 1]:,.0f} ({row[0]})" for n, row in enumerate(worst))]
        )
    table(["Slowest, ms", *stores], slowest)
    over = [f"{action.way} `{action.label}`" for action, each in figures.items() if max(each) > _TARGET_MS]
    print(f"\nOver {_TARGET_MS:,} ms: {', '.join(over) or 'none'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=["sqlite", "postgresql"])
    parser.add_argument("--runs", type=int, default=100_000, help="in the full store")
    parser.add_argument("--jobs-at", type=int, default=10_000, help="runs, for the whole-store jobs")
    parser.add_argument("--only", default="", help="such as client, HTTP, 'command runs' or job")
    options = parser.parse_args()
    options.jobs_at = min(options.jobs_at, options.runs)
    if gaps := surface.gaps(catalog.EVERYTHING):
        sys.exit(
            "\n".join(["The benchmark does not match the product. See catalog.py and surface.py.", *gaps])
        )
    logging.disable(logging.ERROR)  # of the faults that put runs in these states
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(options, Path(folder)))
