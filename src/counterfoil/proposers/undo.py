"""An undo as a proposer: it takes a run's writes back one at a time, last first."""

from counterfoil.app import App
from counterfoil.core.calls import Call, new_call
from counterfoil.core.runs import End, Run, Thread
from counterfoil.core.steps import Again, TurnStep
from counterfoil.core.values import JsonObject, compact
from counterfoil.gate.runtime import Offer
from counterfoil.gate.submit import submit_undo
from counterfoil.ledger import turns, undoing, waits
from counterfoil.ledger.inbox import proceed
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.writes import writes_between
from counterfoil.tools.undo import Undo


class UndoProposer:
    def __init__(self, app: App) -> None:
        self._app = app
        self._offer = Offer({name: tool for name, tool in app.tools.items() if isinstance(tool, Undo)})

    def offer(self, run: Run, thread: str) -> Offer:
        return self._offer

    def propose(self, tx: RunTransaction, thread: Thread) -> TurnStep | Again:
        if not tx.writing:
            return Again()
        if all(call.ended for call in tx.calls_of(thread.id, thread.turn)):
            if obstacle := waits.obstacle(tx, thread.id):
                return waits.wait_at(tx, thread.id, obstacle)
            turns.note_start(tx)
            proceed(tx, thread.id)
            self._undo_next_write(tx, thread)
        return turns.standing(tx, thread.id)

    def _undo_next_write(self, tx: RunTransaction, thread: Thread) -> None:
        run = tx.run
        assert run.undoes
        for write in writes_between(tx, 0, run.undo_from, of=run.undoes, newest=True):
            tool = self._app.undo_of(write.ledger_name)
            if tool and undoing.had_effect(write) and not (write.reversed_at or undoing.hindrance(tx, write)):
                call = new_call(thread.id, thread.turn + 1, 1, tool.name)
                submit_undo(run, call, tool, write)
                undoing.note_undo(tx, write, turns.add_lone_call(tx, call))
                return
        _report(tx, thread, run.undoes)


def _report(tx: RunTransaction, thread: Thread, run_id: str) -> None:
    original = tx.get(Run, run_id)
    report: dict[str, list[JsonObject]] = {"undone": [], "reversed_before": [], "not_undone": []}
    found = writes_between(tx, 0, original.spent.calls if original else 0, of=run_id, newest=True)
    for write in filter(undoing.had_effect, found):
        undo, entry = undoing.latest_undo(tx, write), {"call_id": write.id, "tool": write.tool}
        ours = undo if undo and undo.run_id == tx.run.id else None
        if not write.reversed_at:
            report["not_undone"].append(entry | {"why": undoing.hindrance(tx, write) or _why_not(ours)})
        else:
            report["undone" if ours and not ours.failure else "reversed_before"].append(entry)
    left = len(report["not_undone"])
    reason = f"Writes of {run_id} that could not be undone: {left}." if left else ""
    end = End(status="completed", code="undo_incomplete" if left else "completed", reason=reason)
    turns.complete(tx, thread, compact(report), end)


def _why_not(undo: Call | None) -> str:
    if undo is None:
        return "Its tool has no .undo hook."
    if undo.failure is None:
        return "Its undo is recorded as done, but it was never marked as reversed."
    return f"Its undo ended as {undo.state} ({undo.failure.code}): {undo.failure.message}"
