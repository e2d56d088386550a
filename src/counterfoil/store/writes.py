"""The writes of a run, or of all runs, read a page at a time."""

from collections.abc import Iterator

from sqlalchemy import bindparam, func, or_, select

from counterfoil.core.calls import Call
from counterfoil.core.events.calls import CallReversed, CallSettled
from counterfoil.store import records
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import audit, calls, tallies
from counterfoil.store.transaction import Transaction

_AT_ONCE = 200
_BETWEEN = (
    select(calls.c.data)
    .where(calls.c.run_id == bindparam("run"), calls.c.writes)
    .where(calls.c.number > bindparam("after"), calls.c.number <= bindparam("last"))
    .limit(_AT_ONCE)
)
_OLDEST_FIRST, _NEWEST_FIRST = _BETWEEN.order_by(calls.c.number), _BETWEEN.order_by(calls.c.number.desc())
_FIRST_CALL_AFTER = select(func.min(calls.c.number)).where(
    calls.c.thread == bindparam("thread"), calls.c.turn > bindparam("turn")
)
_AMENDMENT = (
    select(audit.c.position)
    .where(audit.c.chain == bindparam("run"), audit.c.position > bindparam("after"))
    .where(
        or_(
            audit.c.event.in_([CallReversed.stored_as, CallSettled.stored_as]),
            audit.c.body.contains('"late":true'),
        )
    )
    .limit(1)
)


def writes_between(
    tx: RunTransaction, after: int, last: int, *, of: str = "", newest: bool = False
) -> Iterator[Call]:
    """The writes with call numbers in that range, of this run or the one named. They are for reading only."""
    statement = _NEWEST_FIRST if newest else _OLDEST_FIRST
    while rows := tx.execute(statement, run=of or tx.run.id, after=after, last=last).scalars().all():
        for call in (records.read(Call, data) for data in rows):
            after, last = (after, call.number - 1) if newest else (call.number, last)
            yield call


def first_call_after(tx: RunTransaction, thread: str, turn: int) -> int | None:
    """The number of the thread's first call after that turn, if it has made one."""
    number: int | None = tx.scalar(_FIRST_CALL_AFTER, thread=thread, turn=turn)
    return number


def amended_since(tx: RunTransaction, position: int) -> bool:
    """Whether a write that had ended has since settled, been reversed, or been found to have taken effect."""
    return tx.scalar(_AMENDMENT, run=tx.run.id, after=position) is not None


def all_writes(tx: Transaction) -> Iterator[Call]:
    """Every run's writes. They are for reading only."""
    statement, after = select(calls.c.id, calls.c.data).where(calls.c.writes).order_by(calls.c.id), ""
    while page := tx.execute(statement.where(calls.c.id > after).limit(10 * _AT_ONCE)).all():
        yield from (records.read(Call, data) for _, data in page)
        after = page[-1].id


def free_every_reservation(tx: Transaction) -> None:
    """Forget all business keys and usage. This is only for an evaluation's own database, between trials."""
    tx.execute(calls.update().values(business_key=None, reserved_at=None))
    tx.execute(tallies.delete())
