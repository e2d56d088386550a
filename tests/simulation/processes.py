"""The workers and the operator's client. They share one thread and connection, so a seed fixes the order."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass

from counterfoil import Client
from counterfoil.core.redaction import Redactor
from counterfoil.gate.advance import take_step
from counterfoil.gate.liveness import EVERY, Liveness
from counterfoil.gate.runtime import Gate, Offer
from counterfoil.gate.send import FRESH
from counterfoil.store.database import Database, DatabaseDown
from tests.simulation.bank import Request

_REDACT = Redactor({})
_decided = ContextVar("decided")  # when the current step asked policy


class Inline(Database):
    """One process's way to the database. Transactions run at once, where a real one would use a thread."""

    def __init__(self, world):
        super().__init__(world.stage.db.engine, world.stage.db.identity)
        self.world, self.run = world, world.stage.db.run

    async def read(self, work):
        return self.run(work, writing=False)

    async def write(self, work, *, urgent=False):
        return self.run(work, writing=True)


class Unsteady(Inline):
    """A worker's way. A commit may be slow or fail, and so may the news that it went through."""

    def __init__(self, worker):
        super().__init__(worker.world)
        self.worker = worker

    async def write(self, work, *, urgent=False):
        await self._travel()
        result = await super().write(work)
        self.world.committed(self.worker)
        await self._travel()
        return result

    async def _travel(self):
        await self.worker.dawdle(0.1)
        if self.world.dice.random() < 0.02:
            raise DatabaseDown("The connection was lost.")


class ReplayedPolicy:
    def __init__(self, worker):
        self.worker, self.stage = worker, worker.world.stage
        self.usage_windows, self.on_demand = self.stage.policy.usage_windows, self.stage.policy.on_demand

    async def decide(self, input):
        _decided.get().append(self.worker.loop.time())
        if self.worker.world.dice.random() < 0.05:
            await asyncio.sleep(FRESH + 1)
        await self.worker.dawdle(0.1)
        return self.stage.decision_on(input)


@dataclass(kw_only=True)
class OneTool(Gate):
    offered: Offer

    def offer(self, run, thread):
        return self.offered

    async def cancel_is_on_its_way(self, run_id):
        return False  # the walks cancel through the client, which tells the ledger first


class Worker:
    """A gate with the tool of one release. It is also that tool's `ctx.deps`."""

    def __init__(self, world, tool):
        self.world, self.loop, self.tool, self.alive = world, world.loop, tool, True
        self.held_up = []  # futures, each of which lets one piece of its work go on
        db = Unsteady(self)
        self.gate = OneTool(
            db=db,
            policy=ReplayedPolicy(self),
            deps=self,
            redact=_REDACT,
            liveness=Liveness(db, world.stage.settings.task_queue),
            offered=Offer({tool.name: tool}),
        )
        self._beat()

    def _beat(self):
        self.gate.liveness.beat(up=True)
        self._next_beat = self.loop.call_later(EVERY, self._beat)

    async def take_step(self, call_id, mark):
        _decided.set([])
        return await take_step(self.gate, call_id, mark)

    async def dawdle(self, chance):
        """Perhaps wait until the walk says to go on. A dead worker goes no further."""
        if not self.alive:
            raise asyncio.CancelledError
        if self.world.dice.random() < chance:
            self.held_up.append(go_on := self.loop.create_future())
            try:
                await go_on
            finally:
                self.held_up.remove(go_on)

    def send(self, ctx, wake):
        request = Request(self.tool.contract.retry, ctx.idempotency_key, self, self.loop.time(), wake)
        self.world.sent(request, ctx.attempt, _decided.get())
        return request

    async def search(self):
        """The answer is given however stale it has become."""
        found = self.world.bank.search()
        await self.dawdle(0.4)
        return found

    def die(self):
        """Nothing more of its reaches the database. Its requests travel on."""
        self.alive = False
        self._next_beat.cancel()
        for go_on in self.held_up:
            go_on.cancel()
        for request in self.world.bank.requests:
            if request.worker is self:
                request.heard &= not self.gate.tasks
                if request.over is None:
                    request.end(self.loop.time(), ConnectionError())


class _NoWorkflows:
    """With no workflow to signal, the client records a decision itself."""

    async def signal(self, thread, name, *payload):
        return False

    async def cancel(self, run_id):
        pass


class Console(Client):
    async def workflows(self):
        return _NoWorkflows()
