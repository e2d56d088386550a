"""A write whose effect was taken back, by an undo or outside. That frees its business key and its amount."""

from counterfoil.core import lifecycle
from counterfoil.core.calls import Call, run_of
from counterfoil.core.events.calls import CallReversed
from counterfoil.ledger import reservations
from counterfoil.store.run_transaction import RunTransaction


def mark_reversed(tx: RunTransaction, call: Call) -> None:
    with reservations.recounted(tx, call):
        lifecycle.move(call, lifecycle.Event.REVERSE)
    reservations.release(call)
    call.reversed_at = tx.now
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
