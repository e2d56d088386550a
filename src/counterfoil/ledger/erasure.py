"""Removing a run's content. What stays is who did what and when: names, states, amounts and digests."""

import secrets

from sqlalchemy import exists, select

from counterfoil.core.calls import Call
from counterfoil.core.errors import Refused
from counterfoil.core.failures import Failure
from counterfoil.core.items import Item
from counterfoil.core.principal import OPERATOR, Principal
from counterfoil.ledger import runs
from counterfoil.ledger.trail import actor
from counterfoil.store import tables
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.transaction import Transaction

ERASED = "run_erased"


def erase(tx: RunTransaction, by: Principal | None) -> None:
    """`by` is None when the retention setting asks for it."""
    run = tx.run
    if by:
        runs.require(tx, by, "erase a run", OPERATOR)
    if run.ended_at is None or run.open_items or tx.open_calls():
        raise Refused(f"Run {run.id} is open or has unsettled calls. Cancel it and resolve its items first.")
    if run.erased_at and by is None:
        return
    for table in (tables.turns, tables.texts, tables.actions):
        tx.execute(table.delete().where(table.c.run_id == run.id))
    tx.execute(tables.audit.update().where(tables.audit.c.chain == run.id).values(detail=None))
    calls, items = tables.calls, tables.items
    for call in tx.find(Call, select(calls.c.id, calls.c.data).where(calls.c.run_id == run.id)):
        call.args, call.given = {}, None
        call.failure = call.failure and Failure(code=call.failure.code, message="Erased.")
        tx.set_answer(call, None)
    for item in tx.find(Item, select(items.c.id, items.c.data).where(items.c.run_id == run.id)):
        item.args, item.preview, item.previous, item.why = {}, None, None, "Erased."
        item.requirements = [
            need.model_copy(update={"reasons": (), "exclude": ()}) for need in item.requirements
        ]
        item.requester = _bare(item.requester)
        for vote in item.votes:
            vote.by = _bare(vote.by)
    # The old nonce keyed the run's digests. Without it they cannot be tested against guesses.
    run.principal, run.nonce, run.events, run.erased_at = (
        _bare(run.principal),
        secrets.token_hex(16),
        [],
        tx.now,
    )
    tx.audit(ERASED, actor=actor(by) if by else "retention")


def _bare(who: Principal) -> Principal:
    return who.model_copy(update={"attributes": {}})


def past_retention(tx: Transaction, days: float, limit: int) -> list[str]:
    table, items, calls = tables.runs, tables.items, tables.calls
    statement = select(table.c.id).where(
        table.c.ended_at.is_not(None),
        table.c.erased_at.is_(None),
        table.c.ended_at < tx.now - days * 86400,
        ~exists().where(items.c.run_id == table.c.id, items.c.state == "open"),
        ~exists().where(calls.c.run_id == table.c.id, calls.c.ended_at.is_(None)),
    )
    return list(tx.execute(statement.limit(limit)).scalars())


def clear_journal(tx: Transaction) -> None:
    """SQLite's write-ahead log would otherwise keep the old pages for a while."""
    if tx.dialect == "sqlite":
        tx.connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
