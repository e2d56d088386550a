"""A client's two connections, and the work that follows a commit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sqlalchemy import bindparam, select

from counterfoil.core import lifecycle, wire
from counterfoil.core.calls import run_of
from counterfoil.core.errors import SetupError
from counterfoil.ledger import runs
from counterfoil.ledger.status import START, WAKE
from counterfoil.settings import Settings
from counterfoil.store import listing
from counterfoil.store.database import Database
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.setup import open_database
from counterfoil.store.tables import outbox

if TYPE_CHECKING:
    from counterfoil.client.workflows import Workflows

T = TypeVar("T")

_AT_ONCE = 100
_DUE = (
    select(outbox.c.id, outbox.c.kind, outbox.c.subject)
    .where(outbox.c.kind.in_([WAKE, START]))
    .limit(_AT_ONCE)
)
_DONE = outbox.delete().where(outbox.c.id.in_(bindparam("ids", expanding=True)))


class Connections:
    def __init__(self, settings: Settings, db: Database) -> None:
        self.settings = settings
        self.db = db
        self._workflows: Workflows | None = None
        self._connecting = asyncio.Lock()

    @classmethod
    async def open(cls, settings: Settings | None = None) -> Self:
        """Open the database, and connect to Temporal only once something needs it."""
        settings = settings or Settings()
        return cls(settings, await asyncio.to_thread(open_database, settings))

    @classmethod
    async def connect(cls, settings: Settings | None = None) -> Self:
        """Connect to the database and to Temporal, as the environment says."""
        client = await cls.open(settings)
        try:
            await client.workflows()
        except BaseException:
            await client.close()
            raise
        return client

    async def close(self) -> None:
        await asyncio.to_thread(self.db.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self.close()

    async def workflows(self) -> "Workflows":
        async with self._connecting:
            if self._workflows is None:
                from counterfoil.client.workflows import Workflows  # listings need not import Temporal

                self._workflows = await Workflows.connect(self.settings, self.db)
            return self._workflows

    async def worker_is_up(self) -> bool:
        queue = self.settings.task_queue
        return await self.db.read(lambda tx: listing.worker_is_up(tx, queue, lifecycle.WORKER_LOST_AFTER))

    async def _change(self, run_id: str, change: Callable[[RunTransaction], T]) -> T:
        """Change a run and wake it. If Temporal is down the change still stands, and a worker wakes it."""
        result = await self.db.change(run_id, change)
        await self._try_to_deliver()
        return result

    async def _try_to_deliver(self) -> None:
        with suppress(SetupError, TimeoutError):
            async with asyncio.timeout(3):
                await self.deliver_wakes()

    async def deliver_wakes(self) -> None:
        """Signal the workflows that committed changes are waiting to wake. Twice does no harm."""
        while rows := await self.db.read(lambda tx: tx.execute(_DUE).all()):
            await asyncio.gather(*(self._wake(kind, thread) for kind, thread in {row[1:] for row in rows}))
            await self.db.write(lambda tx: tx.execute(_DONE, ids=[row.id for row in rows]))

    async def _wake(self, kind: str, thread: str) -> None:
        workflows = await self.workflows()
        if kind == START:
            await workflows.restart(await self.db.look(run_of(thread), runs.launch))
        else:
            await workflows.signal(thread, wire.WAKE)
