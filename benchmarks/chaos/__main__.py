"""`make chaos`. Exits with 1 if a write went wrong, or a person was asked about one that needed none."""

import argparse
import asyncio
import logging
import secrets
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from sqlalchemy import select

from benchmarks.chaos.app import MODES, TOOLS
from benchmarks.chaos.processes import Opa, Temporal, Worker, variables_for
from benchmarks.chaos.soak import LATE_WINDOW, TIMEOUT, FaultyBackend, Soak
from benchmarks.chaos.verdict import judge, mode_of
from counterfoil import Client
from counterfoil.settings import Settings
from counterfoil.store import tables
from tests.support.postgres import Postgres

WORKERS = 3
RECOVERY_TARGET = 15


async def main(options, folder):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        backend, postgres = await enter(FaultyBackend(options.seed)), await enter(Postgres())
        temporal, opa = await enter(Temporal(folder)), await enter(Opa(folder, TOOLS))
        settings = Settings(
            home=folder,
            database_url=postgres.url(),
            secret=secrets.token_urlsafe(32),
            task_queue="chaos",
            temporal_address=temporal.address,
        )
        client = await enter(await Client.connect(settings))
        variables = variables_for(settings, backend, timeout=TIMEOUT, late_window=LATE_WINDOW)
        variables["COUNTERFOIL_OPA_URL"] = opa.url
        workers = [await enter(Worker(folder / f"worker-{n}.log", variables)) for n in range(WORKERS)]
        parts = {"client": client, "backend": backend, "temporal": temporal, "opa": opa, "postgres": postgres}
        soak = Soak(seed=options.seed, writes=options.writes, rounds=options.rounds, workers=workers, **parts)
        began = time.monotonic()
        try:
            async with asyncio.timeout(options.minutes * 60):
                await soak.run()
        except TimeoutError:
            print(f"Stopped after {options.minutes} minutes. Writes that had not ended count as lost.")
            await postgres.restart()  # it may be down
        seconds = time.monotonic() - began
        await asyncio.sleep(TIMEOUT + LATE_WINDOW)  # whatever is still on its way lands
        views = [await client.show(id) for id in soak.runs]
        items = await client.db.read(lambda tx: tx.execute(select(tables.items.c.tool)).scalars().all())
    print(f"\nSeed {options.seed}: {len(soak.planned):,} writes in {len(soak.runs):,} runs, {seconds:.0f} s.")
    if unfinished := [view.id for view in views if view.status != "completed"]:
        print(f"Runs that did not complete: {len(unfinished)}.", *unfinished[:10])
    states = {call.args["ref"]: call.state for view in views for call in view.calls}
    return report(soak, backend, states, items) and not unfinished and len(soak.planned) >= options.writes


def report(soak, backend, states, items):
    """`items` has the tool of every item that was ever in the inbox."""
    verdict = judge(soak.planned, states, backend.books)
    asked = Counter(mode_of(tool or "no tool") for tool in items)
    print("Back end faults:", ", ".join(f"{n} {fault}" for fault, n in backend.faults.items() if fault), "\n")
    for name, refs in {
        "duplicates": verdict.duplicates,
        "lost writes": verdict.lost,
        "false successes": verdict.false_successes,
        "false failures": verdict.false_failures,
    }.items():
        print(f"{name:<22}{len(refs):>7}", *refs[:10])
    print(f"\n{'retry':<22}{'writes':>7}{'sent to a person':>18}{'failed, truly':>15}")
    writes = Counter(map(mode_of, soak.planned.values()))
    for mode in dict.fromkeys([*MODES, *asked]):
        print(f"{mode:<22}{writes[mode]:>7}{asked[mode]:>18}{verdict.true_failures[mode]:>15}")
    print(f"\n{'time to recover':<22}{'times':>7}{'median':>18}{'longest':>15}")
    for fault, times in sorted(soak.recoveries.items()):
        print(f"{fault:<22}{len(times):>7}{statistics.median(times):>16.1f} s{max(times):>13.1f} s")
    if kills := soak.recoveries.get("worker killed"):
        met = "met" if max(kills) <= RECOVERY_TARGET else "MISSED"
        print(f"\nTarget of {RECOVERY_TARGET} s after a killed worker: {met}.")
    return verdict.clean and asked.keys() <= {"never"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the tasks and the faults, not the timing")
    parser.add_argument("--writes", type=int, default=2000, help="at least this many")
    parser.add_argument("--rounds", type=int, default=3, help="at least this many of every fault")
    parser.add_argument("--minutes", type=float, default=20, help="at most this long")
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)  # it warns of each outage that we cause
    folder = Path(tempfile.mkdtemp(prefix="counterfoil-chaos-"))
    if not asyncio.run(main(parser.parse_args(), folder)):
        sys.exit(f"Failed. The logs are in {folder}.")
    shutil.rmtree(folder)
