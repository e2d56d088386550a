"""Pending writes: their timers, finding one by its reference, and the reports that come before it has one."""

import secrets

from sqlalchemy import bindparam, func, select

from counterfoil.core.calls import Call, Report, State
from counterfoil.core.contract import Contract
from counterfoil.store import outbox, records, tables
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import calls, early_reports
from counterfoil.store.transaction import Transaction

KEPT_DAYS = 30  # for a report that no call has claimed

OVERDUE, _ASK_AFTER = "overdue", "ask after:"  # topics in the outbox

_BY_REFERENCE = select(calls.c.id, calls.c.data).where(calls.c.reference_key == bindparam("key"))
_EARLY = select(early_reports.c.id, early_reports.c.data).where(
    early_reports.c.reference_key == bindparam("key")
)


def asking_topic(contract: Contract) -> str:
    return _ASK_AFTER + (contract.renamed_from or contract.name)


def _timer_ids(call: Call) -> tuple[str, str]:
    return _ASK_AFTER + call.id, f"{OVERDUE}:{call.id}"


def start_timers(tx: RunTransaction, call: Call, contract: Contract) -> None:
    """Have a write asked after, by any worker whose tool has the hook, and noticed if it takes too long."""
    asking, overdue = _timer_ids(call)
    outbox.put(tx, outbox.Message(asking, tx.run.task_queue, asking_topic(contract), call.id, {}))
    allowed = contract.settles_within.total_seconds()
    outbox.put(tx, outbox.Message(overdue, tx.run.task_queue, OVERDUE, call.id, {}), after=allowed)


def stop_timers(tx: Transaction, call: Call) -> None:
    tx.flush()  # they may have been started in this very transaction
    tx.execute(tables.outbox.delete().where(tables.outbox.c.id.in_(_timer_ids(call))))


def count_pending(tx: Transaction, task_queue: str) -> tuple[int, int]:
    """How many of an app's writes are pending, and how many of those are overdue."""
    timer = tables.outbox.c  # far fewer rows than there are calls
    pending, in_time = tx.execute(
        select(
            func.count().filter(timer.topic.startswith(_ASK_AFTER)),
            func.count().filter(timer.topic == OVERDUE, timer.due > tx.now),
        ).where(timer.task_queue == task_queue)
    ).one()
    return pending, pending - in_time


def lock(tx: Transaction, reference_key: str) -> None:
    """Order a report with the return of the tool that it is about."""
    tx.lock(f"reference:{reference_key}")


def with_reference(tx: Transaction, reference_key: str) -> list[Call]:
    return list(tx.find(Call, _BY_REFERENCE, key=reference_key))


def has_pending(tx: RunTransaction) -> bool:
    pending = select(calls.c.id).where(calls.c.run_id == tx.run.id, calls.c.state == State.PENDING)
    return tx.scalar(pending.limit(1)) is not None


def keep_early(tx: Transaction, reference_key: str, report: Report) -> None:
    data = report.model_dump_json(exclude_defaults=True, round_trip=True)
    tx.insert(
        early_reports, id=secrets.token_hex(8), reference_key=reference_key, received_at=tx.now, data=data
    )


def early(tx: Transaction, reference_key: str) -> dict[str, Report]:
    """The reports kept under this reference, oldest first, by their ids."""
    rows = tx.execute(_EARLY.order_by(early_reports.c.received_at), key=reference_key)
    return {id: records.read(Report, data) for id, data in rows}


def drop_unclaimed(tx: Transaction) -> None:
    tx.execute(early_reports.delete().where(early_reports.c.received_at < tx.now - KEPT_DAYS * 86_400))


def drop_early(tx: Transaction, id: str) -> None:
    tx.execute(early_reports.delete().where(early_reports.c.id == id))
