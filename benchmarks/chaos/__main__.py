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

from benchmarks.chaos.app import app
from benchmarks.chaos.backend import FaultyBackend
from benchmarks.chaos.payments import LATE_WINDOW, MODES, TIMEOUT, mode_of
from benchmarks.chaos.processes import Opa, Temporal, WebServer, Worker, variables_for
from benchmarks.chaos.scenario import PHASES, POSTGRESQL, discover
from benchmarks.chaos.soak import Soak
from benchmarks.chaos.verdict import judge, states_of
from counterfoil import Client
from counterfoil.settings import Settings
from counterfoil.store import tables
from tests.support.postgres import Postgres

WEB_SERVERS = 2
RECOVERY_TARGET = 15
SQLITE_SHARE = 1 / 4  # of the writes


async def main(options, folder):
    clean = True
    for phase in options.phase or PHASES:
        scenarios = {
            name: scenario
            for name, scenario in discover().items()
            if phase in scenario.phases and name in (options.only or [name])
        }
        if scenarios:
            print(f"\nOn {phase}: {', '.join(scenarios)}.", flush=True)
            (folder / phase).mkdir()
            async with AsyncExitStack() as stack:
                soak = await deploy(stack.enter_async_context, options, phase, scenarios, folder / phase)
                clean &= await run(soak, options, scenarios.values())
    return clean


async def deploy(enter, options, phase, scenarios, folder):
    quirks = {name: quirk for scenario in scenarios.values() for name, quirk in scenario.quirks.items()}
    backend = await enter(FaultyBackend(options.seed, quirks))
    postgres = await enter(Postgres()) if phase == POSTGRESQL else None
    temporal, opa = await enter(Temporal(folder)), await enter(Opa(folder, list(app.tools.values())))
    settings = Settings(
        home=folder,
        database_url=postgres.url() if postgres else f"sqlite:///{folder / 'counterfoil.db'}",
        secret=secrets.token_urlsafe(32),
        task_queue="chaos",
        temporal_address=temporal.address,
    )
    client = await enter(await Client.connect(settings))
    variables = variables_for(settings, backend, timeout=TIMEOUT, late_window=LATE_WINDOW)
    variables["COUNTERFOIL_OPA_URL"] = opa.url
    for scenario in scenarios.values():
        variables |= await enter(scenario.serve(backend, folder)) if scenario.serve else {}
    workers = [await enter(Worker(folder / f"worker-{n}.log", variables)) for n in range(options.workers)]
    parts = {"client": client, "backend": backend, "temporal": temporal, "opa": opa, "postgres": postgres}
    writes = options.writes if postgres else options.writes * SQLITE_SHARE
    load = {"seed": options.seed, "writes": writes, "rounds": options.rounds, "scenarios": scenarios}
    served = range(WEB_SERVERS if any(scenario.gateways for scenario in scenarios.values()) else 0)
    web_servers = [await enter(WebServer(folder / f"web-{n}.log", variables)) for n in served]
    return Soak(workers=workers, web_servers=web_servers, **load, **parts)


async def run(soak, options, scenarios):
    """Run one phase, print its figures, and say whether all was well."""
    began, client = time.monotonic(), soak.client
    try:
        async with asyncio.timeout(options.minutes * 60):
            await soak.run()
    except TimeoutError:
        soak.wrong.append(
            f"Stopped after {options.minutes} minutes. Writes that had not ended count as lost."
        )
        await soak.mend()
    seconds = time.monotonic() - began
    await soak.backend.come_to_rest()
    views = [await client.show(id) for id in dict.fromkeys(soak.runs)]
    opened = select(tables.items.c.kind, tables.items.c.tool)
    items = await client.db.read(lambda tx: [tuple(row) for row in tx.execute(opened)])
    print(f"\nSeed {options.seed}: {len(soak.planned):,} writes in {len(views):,} runs, {seconds:.0f} s.")
    soak.wrong += [
        f"Run {view.id} is {view.status}."
        for view in views
        if view.status != "completed" and not view.is_session
    ]
    expected = {ask for scenario in scenarios for ask in scenario.asks}
    soak.wrong += [f"An item of kind {kind} opened for {tool}." for kind, tool in set(items) - expected]
    for scenario in scenarios:
        soak.wrong += await scenario.check(soak) if scenario.check else []
    return report(soak, states_of(call for view in views for call in view.calls), items)


def report(soak, states, items):
    """`items` has the kind and the tool of every item that was ever in the inbox."""
    backend = soak.backend
    verdict = judge(soak.planned, states, backend.books)
    asked = Counter(mode_of(tool) for kind, tool in items if kind == "uncertain")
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
    print(*soak.wrong[:20], sep="\n")
    return verdict.clean and not soak.wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the tasks and the faults, not the timing")
    parser.add_argument("--writes", type=int, default=2000, help="at least this many")
    parser.add_argument("--rounds", type=int, default=2, help="at least this many of every fault")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--phase", action="append", choices=PHASES, help="only on this database")
    parser.add_argument("--only", action="append", choices=discover(), help="only this scenario")
    parser.add_argument("--minutes", type=float, default=20, help="at most this long a phase")
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)  # it warns of each outage that we cause
    folder = Path(tempfile.mkdtemp(prefix="counterfoil-chaos-"))
    if not asyncio.run(main(parser.parse_args(), folder)):
        sys.exit(f"Failed. The logs are in {folder}.")
    shutil.rmtree(folder)
