"""Watching pending writes. Each is a row in the outbox with a time, so it holds no workflow and no memory."""

from counterfoil.activities.runtime import Runtime
from counterfoil.core.calls import Call, run_of
from counterfoil.gate.settle import ask_after
from counterfoil.ledger import runs, settlement
from counterfoil.ledger.status import ASK_AFTER, OVERDUE
from counterfoil.store.courier import Courier
from counterfoil.store.outbox import Lane, Message
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.worker.chores import Chore

_AT_ONCE = 20
_BACKOFF = (1, 6 * 3600)  # seconds: doubling from the first, so about 20 questions in the first two days


def chores(rt: Runtime) -> list[Chore]:
    async def ask(message: Message) -> bool:
        return await ask_after(rt, message.subject)

    async def note_overdue(message: Message) -> bool:
        def note(tx: RunTransaction) -> None:
            if runs.exists(tx, run_of(message.subject)) and (call := tx.get(Call, message.subject)):
                settlement.note_overdue(tx, call)

        await rt.db.write(note)
        return True

    lease = max(tool.contract.timeout.total_seconds() for tool in rt.app.tools.values()) + 10
    couriers = [
        Courier(
            db=rt.db,
            lane=Lane(rt.settings.task_queue, [topic]),
            send=send,
            at_once=_AT_ONCE,
            lease=lease,
            backoff=_BACKOFF,
        )
        for topic, send in ((ASK_AFTER, ask), (OVERDUE, note_overdue))
    ]
    return [Chore("settlement", courier.deliver_due, every=1) for courier in couriers]
