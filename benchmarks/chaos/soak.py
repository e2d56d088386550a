"""The load, the faults, and a scripted operator who settles what is sent to a person."""

import asyncio
import itertools
import json
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

from benchmarks.chaos.app import TOOLS
from benchmarks.chaos.backend import Backend, Dropped
from counterfoil import Principal, Refused
from counterfoil.core.errors import SetupError
from counterfoil.core.runs import OPEN, Run

TIMEOUT, LATE_WINDOW = 3, 10  # seconds, in every tool's contract
FREEZE = 12  # long enough to be given up for lost, and within what the contracts allow for
OUTAGE = 4
RUNS_AT_ONCE, WRITES_A_RUN = 24, 5
ODDS = {
    "request dropped": 3,
    "reply dropped": 4,
    "reply late": 1.5,
    "landed late": 1.5,
    "refused": 2,
    None: 88,
}

_CLERK, _OPERATOR = Principal("clerk"), Principal("script", roles=["operator"])
_LONGEST_RECOVERY = 120


class FaultyBackend(Backend):
    def __init__(self, seed):
        super().__init__()
        self.faults = Counter()
        self._seed = seed

    async def pay(self, request):
        dice = random.Random(f"{self._seed} {request['ref']} {self.requests[request['ref']]}")
        [fault] = dice.choices(list(ODDS), ODDS.values())
        late = TIMEOUT + dice.uniform(0.1, LATE_WINDOW / 2)
        self.faults[fault] += 1
        if fault == "refused":
            return {"error": "rate_limited"}
        if fault == "request dropped":
            raise Dropped
        await asyncio.sleep(late if fault == "landed late" else dice.uniform(0, 0.1))
        reply = await super().pay(request)
        await asyncio.sleep(late if fault == "reply late" else dice.uniform(0, 0.1))
        if fault == "reply dropped":
            raise Dropped
        return reply


async def patiently(request):
    """Clients are told of an outage, and may ask again."""
    while True:
        with suppress(SetupError):
            return await request()
        await asyncio.sleep(0.5)


class Soak:
    def __init__(self, *, seed, writes, rounds, client, backend, workers, temporal, opa, postgres):
        self._seed, self._writes, self._rounds_left = seed, writes, rounds
        self._client, self._backend, self._workers = client, backend, workers
        self._temporal, self._opa, self._postgres = temporal, opa, postgres
        self._numbers, self._open = itertools.count(), set()
        self.planned = {}  # each reference's tool
        self.runs = []
        self.recoveries = defaultdict(list)  # seconds, by fault

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            operator = tasks.create_task(self._operate())
            tasks.create_task(self._break_things())
            await asyncio.wait([tasks.create_task(self._request_runs()) for _ in range(RUNS_AT_ONCE)])
            operator.cancel()

    @property
    def _wants_more(self):
        return self._rounds_left > 0 or len(self.planned) < self._writes

    async def _request_runs(self):
        while self._wants_more:
            await self._one_run(f"run-{next(self._numbers)}")

    async def _one_run(self, id):
        dice = random.Random(f"{self._seed} {id}")
        payments = [(dice.choice(TOOLS).name, f"{id}/{n}") for n in range(WRITES_A_RUN)]
        self.planned |= {ref: tool for tool, ref in payments}
        await patiently(lambda: self._client.start("payer", json.dumps(payments), by=_CLERK, id=id))
        self.runs.append(id)
        self._open.add(id)
        while await patiently(lambda: self._client.status(id)) in OPEN:
            await asyncio.sleep(0.3)
        self._open.discard(id)

    async def _operate(self):
        while True:
            items = await patiently(self._client.inbox)
            await asyncio.gather(*map(self._resolve, items), asyncio.sleep(0.5))

    async def _resolve(self, item):
        """As a careful person would: "not applied" only if the books are still empty once that is allowed."""
        if item.kind != "uncertain":
            return
        applied = self._backend.books[item.args["ref"]] > 0
        if applied or time.time() > item.call.attempts[-1].deadline.timestamp() + LATE_WINDOW:
            with suppress(Refused, SetupError):
                await self._client.resolve(item.id, applied=applied, reason="Read the books.", by=_OPERATOR)

    async def _break_things(self):
        dice = random.Random(self._seed)
        faults = [self._kill_worker] * 2
        faults += [self._freeze_worker, self._kill_temporal, self._kill_opa, self._crash_postgres]
        while self._wants_more:
            for fault in dice.sample(faults, len(faults)):
                await asyncio.sleep(dice.uniform(2, 4))
                if self._wants_more:
                    await fault(dice.choice(self._workers))
            self._rounds_left -= 1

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
        """Of the runs that are not waiting for a person or for a late window to pass."""
        wanted = list(ids)
        runs = await patiently(lambda: self._client.db.read(lambda tx: [tx.get(Run, id) for id in wanted]))
        return {
            run.id: run.audit_length
            for run in runs
            if run.status in OPEN and not {w.kind for w in run.waiting.values()} & {"uncertain", "reconcile"}
        }
