"""A write whose effect was taken back, by an undo or outside. That frees its business key and its amount."""

from counterfoil.core import lifecycle
from counterfoil.core.calls import Call, State, run_of
from counterfoil.core.events.calls import CallReversed
from counterfoil.store.run_transaction import RunTransaction


def mark_reversed(tx: RunTransaction, call: Call) -> None:
    if call.state is State.SUCCEEDED and (use := tx.run.used.get(call.tool)):
        use.succeeded, use.amount = use.succeeded - 1, use.amount - abs(call.amount or 0)
    lifecycle.move(call, lifecycle.Event.REVERSE)
    call.reversed_at, call.business_key, call.reserved_at = tx.now, None, None
    tx.run.changes += 1


def undone(tx: RunTransaction, undo: Call) -> None:
    """An undo has succeeded. The write's own run learns of it in the same commit."""
    assert undo.undoes
    own = tx.run
    write = tx.open(run_of(undo.undoes)).call(undo.undoes)
    if not write.reversed_at:
        mark_reversed(tx, write)
        tx.record_call(write, CallReversed(undo=undo.id))
    tx.run = own
