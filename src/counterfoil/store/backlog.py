"""Counts of what is open in one app, for its gauges."""

from sqlalchemy import func, select

from counterfoil.core.runs import OPEN
from counterfoil.store.tables import calls, items, runs
from counterfoil.store.transaction import Transaction


def items_by_kind(tx: Transaction, task_queue: str) -> dict[str, tuple[int, float]]:
    """How many items of each kind are open, and the age of the oldest."""
    statement = (
        select(items.c.kind, func.count(), func.min(items.c.opened_at))
        .join(runs, runs.c.id == items.c.run_id)
        .where(items.c.state == "open", runs.c.task_queue == task_queue)
        .group_by(items.c.kind)
    )
    return {kind: (count, tx.now - oldest) for kind, count, oldest in tx.execute(statement)}


def runs_by_status(tx: Transaction, task_queue: str) -> dict[str, int]:
    statement = (
        select(runs.c.status, func.count())
        .where(runs.c.status.in_(OPEN), runs.c.task_queue == task_queue)
        .group_by(runs.c.status)
    )
    return dict(tx.execute(statement).all())


def calls_by_state(tx: Transaction, task_queue: str) -> dict[str, int]:
    statement = (
        select(calls.c.state, func.count())
        .join(runs, runs.c.id == calls.c.run_id)
        .where(calls.c.ended_at.is_(None), runs.c.task_queue == task_queue)
        .group_by(calls.c.state)
    )
    return dict(tx.execute(statement).all())
