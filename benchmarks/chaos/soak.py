"""The load and the faults of one phase."""

import asyncio
import itertools
import json
import random
import signal
import time
from collections import defaultdict
from contextlib import suppress

from benchmarks.chaos.people import attend_to_the_inbox, patiently
from counterfoil import Principal
from counterfoil.core.runs import OPEN, Run

FREEZE = 12  # long enough to be given up for lost, and within what the contracts allow for
OUTAGE = 4
WEB_SERVER_LIFE = 8  # seconds between kills
RUNS_AT_ONCE = 24

_CLERK = Principal("clerk")
_LONGEST_RECOVERY = 120
_BY_DESIGN = {"uncertain", "reconcile", "approval", "business_key"}


async def _start_again(server):
    """As a supervisor would: a web server does not start while its database is down."""
    while True:
        with suppress(RuntimeError):
            return await server.start()


class Soak:
    """With no `postgres`, workers share SQLite, where one that is frozen would hold up all the others."""

    def __init__(
        self,
        *,
        seed,
        writes,
        rounds,
        scenarios,
        client,
        backend,
        workers,
        web_servers,
        temporal,
        opa,
        postgres,
    ):
        self._seed, self._writes, self._rounds_left = seed, writes, rounds
        self._scenarios, self._workers = scenarios, workers
        self._temporal, self._opa, self._postgres = temporal, opa, postgres
        self._numbers, self._open = itertools.count(), set()
        self._unplayed = list(scenarios)
        self.client, self.backend, self.web_servers = client, backend, web_servers
        self.planned = {}  # each reference's tool
        self.runs = []
        self.wrong = []  # sentences, for what the judge of payments cannot see
        self.recoveries = defaultdict(list)  # seconds, by fault

    def plan(self, tool, ref):
        """Say that this payment is to be made, once."""
        self.planned[ref] = tool

    async def start(self, agent, task, *, id, by=_CLERK):
        await patiently(lambda: self.client.start(agent, task, by=by, id=id))
        self.runs.append(id)

    async def finish(self, id):
        """Wait for a run to end. Until then, it counts in the time to recover from a fault."""
        self._open.add(id)
        while await patiently(lambda: self.client.status(id)) in OPEN:
            await asyncio.sleep(0.3 if self._postgres else 0.05)
        self._open.discard(id)

    async def pay(self, id, payments, *, by=_CLERK):
        """Have the agent `payer` propose these (tool, arguments) in turn, and wait for its run to end."""
        for tool, args in payments:
            self.plan(tool, args["ref"])
        await self.start("payer", json.dumps(payments), id=id, by=by)
        await self.finish(id)

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            staff = tasks.create_task(attend_to_the_inbox(self.client, self.backend))
            tasks.create_task(self._break_things())
            tasks.create_task(self._kill_web_servers())
            await asyncio.wait([tasks.create_task(self._play()) for _ in range(RUNS_AT_ONCE)])
            staff.cancel()

    async def mend(self):
        """After a phase was cut short, when the database may be down."""
        if self._postgres:
            await self._postgres.restart()

    @property
    def _wants_more(self):
        return self._unplayed or self._rounds_left > 0 or len(self.planned) < self._writes

    async def _play(self):
        """Each scenario once, and then by their weights."""
        weights = [scenario.weight for scenario in self._scenarios.values()]
        while self._wants_more:
            dice = random.Random(f"{self._seed} {(number := next(self._numbers))}")
            name = self._unplayed.pop() if self._unplayed else dice.choices([*self._scenarios], weights)[0]
            await self._scenarios[name].play(self, f"{name}-{number:06}", dice)

    async def _break_things(self):
        dice = random.Random(self._seed)
        faults = [self._kill_worker]
        if self._postgres:
            faults = [
                *faults * 2,
                self._freeze_worker,
                self._kill_temporal,
                self._kill_opa,
                self._crash_postgres,
            ]
        while self._wants_more:
            for fault in dice.sample(faults, len(faults)):
                await asyncio.sleep(dice.uniform(2, 4))
                if self._wants_more:
                    await fault(dice.choice(self._workers))
            self._rounds_left -= 1

    async def _kill_web_servers(self):
        """One at a time, whatever else is broken."""
        for server in itertools.cycle(self.web_servers):
            await asyncio.sleep(WEB_SERVER_LIFE)
            if not self._wants_more:
                return
            await server.kill()
            print(f"  {len(self.planned):5} writes: web server killed", flush=True)
            await _start_again(server)

    async def _kill_worker(self, worker):
        await worker.kill()
        await asyncio.gather(self._time_recovery("worker killed"), worker.start())

    async def _freeze_worker(self, worker):
        async def thaw():
            await asyncio.sleep(FREEZE)
            worker.signal(signal.SIGCONT)

        worker.signal(signal.SIGSTOP)
        await asyncio.gather(self._time_recovery("worker frozen"), thaw())

    async def _kill_temporal(self, _):
        await self._outage("Temporal killed", self._temporal.kill(), self._temporal)

    async def _kill_opa(self, _):
        await self._outage("OPA killed", self._opa.kill(), self._opa)

    async def _crash_postgres(self, _):
        await self._outage("PostgreSQL crashed", self._postgres.stop(crash=True), self._postgres)

    async def _outage(self, name, stopping, server):
        await stopping
        await asyncio.sleep(OUTAGE)
        await server.start()
        await self._time_recovery(name)

    async def _time_recovery(self, fault):
        """From now until the last run that was at work has a new audit record."""
        began = time.monotonic()
        stalled = await self._positions(self._open)
        while stalled and time.monotonic() < began + _LONGEST_RECOVERY:
            await asyncio.sleep(0.2)
            stalled = dict(stalled.items() & (await self._positions(stalled)).items())
        self.recoveries[fault].append(seconds := time.monotonic() - began)
        print(
            f"  {len(self.planned):5} writes: {fault}, all runs moving after {seconds:.1f} s",
            *stalled,
            flush=True,
        )

    async def _positions(self, ids):
        """Of the runs that are not waiting for a person, a late window or another run."""
        wanted = list(ids)
        runs = await patiently(lambda: self.client.db.read(lambda tx: [tx.get(Run, id) for id in wanted]))
        return {
            run.id: run.audit_length
            for run in runs
            if run.status in OPEN and _BY_DESIGN.isdisjoint(wait.kind for wait in run.waiting.values())
        }
