"""The turns of an undo. The runtime takes the model's place, and proposes one call at a time, last first."""

from counterfoil.activities import proposals, replies
from counterfoil.app import App
from counterfoil.core.calls import Call
from counterfoil.core.runs import End, Run, Thread
from counterfoil.core.values import JsonObject, compact
from counterfoil.core.wire import Next
from counterfoil.ledger import runs, undoing, writes
from counterfoil.ledger.inbox import proceed
from counterfoil.store.run_transaction import RunTransaction


def take_turn(app: App, tx: RunTransaction, thread: Thread) -> Next:
    run = tx.run
    assert run.undoes
    replies.note_start(tx)
    proceed(tx, thread.id)
    for write in writes.between(tx, 0, run.undo_from, of=run.undoes, newest=True):
        tool = app.undo_of(write.ledger_name)
        if tool and undoing.had_effect(write) and not (write.reversed_at or undoing.hindrance(tx, write)):
            call = tx.add(proposals.propose_undo(run, thread, tool, write))
            run.undo_from, run.spent.calls, thread.turn = write.number - 1, run.spent.calls + 1, call.turn
            call.number, call.proposed_at = run.spent.calls, tx.now
            undoing.note_undo(tx, write, call)
            break
    else:
        _report(tx, thread, run.undoes)
    return replies.standing(tx, thread.id)


def _report(tx: RunTransaction, thread: Thread, run_id: str) -> None:
    original = tx.get(Run, run_id)
    report: dict[str, list[JsonObject]] = {"undone": [], "reversed_before": [], "not_undone": []}
    found = writes.between(tx, 0, original.spent.calls if original else 0, of=run_id, newest=True)
    for write in filter(undoing.had_effect, found):
        undo, entry = undoing.latest_undo(tx, write), {"call_id": write.id, "tool": write.tool}
        ours = undo if undo and undo.run_id == tx.run.id else None
        if not write.reversed_at:
            report["not_undone"].append(entry | {"why": undoing.hindrance(tx, write) or _why_not(ours)})
        else:
            report["undone" if ours and not ours.failure else "reversed_before"].append(entry)
    tx.put_text(runs.output_name(thread.id), compact(report))
    left = len(report["not_undone"])
    reason = f"Writes of {run_id} that could not be undone: {left}." if left else ""
    thread.end = End(status="completed", code="undo_incomplete" if left else "completed", reason=reason)
    runs.stop(tx, thread.end)


def _why_not(undo: Call | None) -> str:
    if undo is None:
        return "Its tool has no .undo hook."
    if undo.failure is None:
        return "Its undo is recorded as done, but it was never marked as reversed."
    return f"Its undo ended as {undo.state} ({undo.failure.code}): {undo.failure.message}"
