"""Connections and transactions. Each transaction is one function, run in one hop to a thread."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import URL, Engine, NullPool, create_engine, event, text
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from counterfoil.store.errors import DatabaseDown as DatabaseDown
from counterfoil.store.grouping import Group
from counterfoil.store.prepared import Cursor, Prepared
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.transaction import Identity, Transaction
from counterfoil.store.watches import Watches

T = TypeVar("T")
log = logging.getLogger(__name__)

_POSTGRES_WRITERS = 8
URGENT_WRITERS = 4
_READERS = 4
_READ_ONLY = "25006"  # PostgreSQL's code when a failover has left us on a standby

# Whatever the server's default: a read that follows a lock must see what the last holder committed.
_BEGIN = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED"}
BEGIN = Prepared(lambda dialect: text(_BEGIN[dialect]))
COMMIT, _ROLLBACK = Prepared(text("COMMIT")), Prepared(text("ROLLBACK"))


def engine_for(url: URL) -> Engine:
    """In autocommit, as `Database` begins its own transactions and keeps a connection to each thread."""
    options: dict[str, Any] = {
        "isolation_level": "AUTOCOMMIT",
        "poolclass": NullPool,
        "hide_parameters": True,
    }
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": 30, "check_same_thread": False}
        engine = create_engine(url, connect_args=arguments, paramstyle="named", **options)
        setup = ["PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", "PRAGMA secure_delete=ON"]
    else:
        engine = create_engine(
            url, connect_args={"connect_timeout": 5, "tcp_user_timeout": 15_000}, **options
        )
        setup = [
            "SET idle_in_transaction_session_timeout = '5s'",  # a frozen worker must not keep a row locked
            "SELECT set_config('synchronous_commit', 'on', false)"  # an intent must survive a crash
            " WHERE current_setting('synchronous_commit') = 'off'",
        ]

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        for statement in setup:
            connection.execute(statement)
        connection.commit()

    return engine


class Database:
    def __init__(self, engine: Engine, identity: Identity) -> None:
        self.engine = engine
        self.identity = identity
        self.watches = Watches()
        # Called after each commit, on its thread.
        self.observers: list[Callable[[Transaction], None]] = [self.watches.tell]
        self._sqlite = engine.dialect.name == "sqlite"
        self._group = Group(partial(self.run, writing=True))
        self._writers = ThreadPoolExecutor(1 if self._sqlite else _POSTGRES_WRITERS, "counterfoil-write")
        self._urgent_writers = ThreadPoolExecutor(URGENT_WRITERS, "counterfoil-urgent")  # PostgreSQL's alone
        self._readers = ThreadPoolExecutor(_READERS, "counterfoil-read")
        self._cursors: dict[int, Cursor] = {}

    async def read(self, work: Callable[[RunTransaction], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(self.run, work, writing=False))

    async def write(self, work: Callable[[RunTransaction], T], *, urgent: bool = False) -> T:
        """Run a transaction that opens its own run, if any. An `urgent` one goes ahead of those that wait."""
        if not self._sqlite:
            writers = self._urgent_writers if urgent else self._writers
            return await asyncio.wrap_future(writers.submit(self.run, work, writing=True))
        done: Future[T] = self._group.join(work, first=urgent)
        try:
            self._writers.submit(self._group.commit)
            return await asyncio.wrap_future(done)
        finally:
            done.cancel()  # if the database has closed, another's commit must not take it along

    async def look(self, run_id: str, work: Callable[[RunTransaction], T]) -> T:
        return await self.read(lambda tx: work(tx.open(run_id)))

    async def read_briefly(self, work: Callable[[RunTransaction], T]) -> T:
        """A read of a few rows. SQLite's readers never wait, so there a hop to a thread costs more."""
        return self.run(work, writing=False) if self._sqlite else await self.read(work)

    async def change(self, run_id: str, work: Callable[[RunTransaction], T]) -> T:
        return await self.write(lambda tx: work(tx.open(run_id)))

    def run(self, work: Callable[[RunTransaction], T], *, writing: bool) -> T:
        """Run a transaction on this thread."""
        may_be_stale = threading.get_ident() in self._cursors
        committing = False
        try:
            tx = RunTransaction(self._cursor(), self.identity, writing=writing)
            if not writing:
                return work(tx)
            tx.rows(BEGIN)
            try:
                result = work(tx)
                tx.flush()
            except BaseException:
                self._roll_back(tx)
                raise
            committing = True
            tx.rows(COMMIT)
        except DBAPIError as error:
            self._disconnect()
            if not _is_outage(error):
                raise
            if error.connection_invalidated and may_be_stale and not committing:
                return self.run(work, writing=writing)
            raise unreachable(self.engine.url, error) from error
        for part in tx.parts or [tx]:
            self._announce(part)
        return result

    def _roll_back(self, tx: Transaction) -> None:
        """If that fails, as when a full disk has already done it, the first error is the one to report."""
        try:
            if not tx.connection.invalidated:
                tx.rows(_ROLLBACK)
        except DBAPIError:
            self._disconnect()

    def _announce(self, tx: Transaction) -> None:
        for observer in self.observers:
            try:
                observer(tx)
            except Exception:
                log.exception("observer_failed")

    def _cursor(self) -> Cursor:
        thread = threading.get_ident()
        if thread not in self._cursors:
            self._cursors[thread] = Cursor(self.engine.connect())
        return self._cursors[thread]

    def _disconnect(self) -> None:
        if cursor := self._cursors.pop(threading.get_ident(), None):
            cursor.connection.invalidate()

    def close(self) -> None:
        self._writers.shutdown()
        self._urgent_writers.shutdown()
        self._readers.shutdown()
        while self._cursors:
            self._cursors.popitem()[1].connection.close()


def _is_outage(error: DBAPIError) -> bool:
    lost = error.connection_invalidated or isinstance(error, OperationalError | InterfaceError)
    return lost or getattr(error.orig, "sqlstate", None) == _READ_ONLY


def unreachable(url: URL, error: DBAPIError) -> DatabaseDown:
    cause = str(error.orig).strip().partition("\n")[0]
    where = url.set(query={}).render_as_string(hide_password=True)
    return DatabaseDown(f"Cannot use the database at {where}: {cause}. Check COUNTERFOIL_DATABASE_URL.")
