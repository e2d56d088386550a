"""Carrying out the built-in tools. They wait on the ledger alone, so no worker is held meanwhile."""

import json

from counterfoil.activities import compaction, pauses
from counterfoil.activities.review import Review, record_decision
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene
from counterfoil.core import lifecycle
from counterfoil.core.calls import Call, State
from counterfoil.core.failures import Code, Failure
from counterfoil.core.runs import Thread
from counterfoil.core.values import Json, JsonObject, compact, plain
from counterfoil.core.wire import Next
from counterfoil.ledger import answers, outcomes, runs, writes
from counterfoil.ledger.inbox import open_item, proceed
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.builtin import Builtin, ask_user, wait

_FEW_WRITES = 10
_ARGUMENT_BYTES = 1_000  # of each write, in a sub-agent's result


def begin(rt: Runtime, tx: RunTransaction, scene: Scene, review: Review) -> Next:
    assert isinstance(scene.tool, Builtin)
    call = tx.call(scene.call.id)
    record_decision(tx, scene, review)
    lifecycle.move(call, lifecycle.Event.SUSPEND)
    proceed(tx, call.id)
    call.builtin, call.retry_at = scene.tool.kind, tx.now
    tx.run.threads[call.thread].idle_turns = 0
    if call.builtin == "ask_user":
        call.item_id = open_item(tx, "question", call, call.args["question"]).id
        _hand_back_writes(tx, call)
    elif call.builtin == "delegate":
        thread = Thread(id=call.id, agent=scene.tool.name, calls_before=tx.run.spent.calls)
        tx.run.threads[call.id] = thread
        runs.tell(tx, thread, call.args["task"])
    return resume(tx, call, scene.result_bytes)


def resume(tx: RunTransaction, call: Call, size: int) -> Next:
    assert call.builtin
    return _HANDLERS[call.builtin](tx, call, size)


def _succeed(tx: RunTransaction, call: Call, result: Json, size: int) -> Next:
    lifecycle.move(call, lifecycle.Event.SUCCEED)
    outcomes.close(tx, call, compact(result), size)
    return pauses.done(tx)


def _ask_user(tx: RunTransaction, call: Call, size: int) -> Next:
    assert call.item_id
    return pauses.wait(
        tx, call.id, "question", "A question waits for the requester", item=tx.item(call.item_id)
    )


def _wait(tx: RunTransaction, call: Call, size: int) -> Next:
    run, until = tx.run, call.retry_at + call.args["seconds"]
    root, thread = run.threads[run.id], run.threads[call.thread]
    ended: JsonObject
    if event := next((event for event in run.events if event[0] == call.args["event"]), None):
        run.events.remove(event)
        ended = {"ended_by": "event", "event": event[0], "data": json.loads(tx.text(event[1]) or "null")}
        call.untrusted = ended["data"] is not None  # its sender need not be the requester
    elif root.told > max(root.heard, thread.noticed):
        ended = {"ended_by": "message"}
        if thread is not root:  # it will never hear the message, which must not end its every wait
            thread.noticed = root.told
            ended["next_action"] = "The requester has written to the agent above you. Report back soon."
    elif until <= tx.now:
        ended = {"ended_by": "time"}
    else:
        why = "Asleep until an event, a message or its time" if call.args["event"] else "Asleep"
        return pauses.wait(tx, call.id, "sleep", why, until=until)
    run.changes += 1
    if call.args["event"] or ended["ended_by"] == "message":
        _hand_back_writes(tx, call)
    return _succeed(tx, call, ended | {"waited_seconds": round(tx.now - call.retry_at)}, size)


def _hand_back_writes(tx: RunTransaction, call: Call) -> None:
    """The turn's later writes were proposed without the news that this call brings."""
    for later in tx.calls_of(call.thread, call.turn):
        acts = later.writes or (later.ordered and later.tool not in (ask_user.name, wait.name))
        if later.number > call.number and acts and not later.ended:
            outcomes.refuse(tx, later, outcomes.HANDED_BACK)


def _result_read(tx: RunTransaction, call: Call, size: int) -> Next:
    thread, source, offset = tx.run.threads[call.thread], call.args["call_id"], call.args["offset"]
    room = min(size, thread.page_bytes or size)
    if source == compaction.WRITES:
        found = writes.between(tx, thread.calls_before + offset, tx.run.spent.calls)
        entries, following = writes.fitting(found, room - 200)
        more = {"next_offset": following.number - thread.calls_before - 1} if following else {}
        return _succeed(tx, call, {"writes": entries, **more}, size)
    if (text := _readable(tx, thread, source)) is None:
        message = "Nothing to read has that call_id. Copy it from the result that was cut."
        outcomes.refuse(tx, call, Failure(code=Code.NOT_FOUND, message=message, next_action=message))
        return pauses.done(tx)
    return _succeed(tx, call, answers.page(source, text, offset, room), size)


def _readable(tx: RunTransaction, thread: Thread, source: str) -> str | None:
    kind, _, number = source.partition("/")
    if kind == compaction.SAID and number.isdecimal():
        return tx.text(compaction.said_archive(thread.id, number))
    earlier = tx.get(Call, source)
    # An agent reads its own results, not those of tools that it was not given.
    return answers.readable(tx, source) if earlier and earlier.thread == thread.id and earlier.ended else None


def _delegate(tx: RunTransaction, call: Call, size: int) -> Next:
    thread = tx.run.threads[call.id]
    if (end := thread.end) is None:
        return {"mark": tx.mark, "child": call.id}
    del tx.run.threads[call.id]
    made = list(writes.between(tx, thread.calls_before, tx.run.spent.calls))
    # The writes come first, and their totals before them, so that they survive if the result is cut.
    totals = {"totals": plain(writes.add_up(made, {}))} if len(made) > _FEW_WRITES else {}
    result = {
        "status": end.status,
        **totals,
        "writes": [writes.entry(write, _ARGUMENT_BYTES) for write in made],
        "output": end.reason or json.loads(tx.text(runs.output_name(call.id)) or "null"),
    }
    if end.status != "completed" or any(write.state is not State.SUCCEEDED for write in made):
        outcomes.hand_back_after(tx, call)
    return _succeed(tx, call, result, size)


_HANDLERS = {"ask_user": _ask_user, "wait": _wait, "result_read": _result_read, "delegate": _delegate}
