"""A database that has lost rows must not read as "never sent"."""

from counterfoil.core.calls import Call
from counterfoil.core.items import Item
from counterfoil.core.principal import Principal
from counterfoil.core.wire import Ticket
from counterfoil.ledger import runs
from counterfoil.ledger.inbox import open_item
from counterfoil.ledger.repeats import Precedent
from counterfoil.ledger.status import START, wake
from counterfoil.ledger.trail import actor
from counterfoil.store.run_transaction import RunTransaction

BEHIND = (
    "The database holds less of this run than its workflow has seen, as after a restore. "
    "If you retry, each further write is treated as uncertain before it is sent"
)
MISSING = (
    "This database has no record of the run that its workflow belongs to. "
    "Point the workers at the right database, or cancel the run and check the back end by hand"
)


def mismatch_item(tx: RunTransaction) -> Item | None:
    if tx.run.doubted != "all":
        return None
    return next((item for item in tx.open_items(tx.run.id) if item.fault == "database"), None)


def notice_mismatch(tx: RunTransaction, why: str = BEHIND) -> None:
    if not tx.run.stopping and not mismatch_item(tx):
        _doubt(tx)
        tx.run.doubted = "all"
        open_item(tx, "stuck", tx.run.id, why, fault="database")


def notice_lost_end(tx: RunTransaction) -> None:
    """The workflow has ended, which it does only once the ledger has. The ledger must have lost that."""
    notice_mismatch(tx)
    tx.post(START, tx.run.id)


def stand_in(tx: RunTransaction, run_id: str, ticket: Ticket, task_queue: str) -> None:
    """Record a run known only from its workflow, so that it shows in the inbox and its id stays taken."""
    runs.add(tx, run_id, ticket["agent"], Principal("unknown", via="lost"), task_queue, binding="")
    notice_mismatch(tx, MISSING)


def declare(tx: RunTransaction, by: Principal) -> None:
    """An operator says that this database was restored from a backup."""
    if not tx.run.stopping:
        _doubt(tx)
        tx.run.doubted = tx.run.doubted or "next"
        tx.audit("restore_declared", actor=actor(by))
        wake(tx)


def _doubt(tx: RunTransaction) -> None:
    if not tx.run.doubted:
        tx.run.restored_calls = tx.run.spent.calls
    tx.run.restores += 1
    tx.run.restored_at = tx.now


def may_have_been_sent(tx: RunTransaction, call: Call, precedent: Precedent) -> bool:
    already_doubted = call.restores == tx.run.restores or precedent.ruled_out
    return bool(tx.run.doubted) and call.writes and not already_doubted
