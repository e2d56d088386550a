"""Carrying out the built-in tools. They wait on the ledger alone, so no worker is held meanwhile."""

import json

from counterfoil.activities import pauses
from counterfoil.activities.review import Review, record_decision
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene
from counterfoil.core import lifecycle
from counterfoil.core.calls import Call
from counterfoil.core.failures import Code, Failure
from counterfoil.core.runs import Thread
from counterfoil.core.values import Json, compact
from counterfoil.core.wire import Next
from counterfoil.ledger import answers, outcomes, runs
from counterfoil.ledger.inbox import open_item, proceed
from counterfoil.store import listing
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.builtin import Builtin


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
    elif call.builtin == "delegate":
        thread = tx.run.threads[call.id] = Thread(id=call.id, agent=scene.tool.name)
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
    root = run.threads[run.id]
    ended: Json
    if event := next((event for event in run.events if event[0] == call.args["event"]), None):
        run.events.remove(event)
        ended = {"ended_by": "event", "event": event[0], "data": json.loads(tx.text(event[1]) or "null")}
    elif root.told > root.heard:
        ended = {"ended_by": "message"}
    elif until <= tx.now:
        ended = {"ended_by": "time"}
    else:
        why = "Asleep until an event, a message or its time" if call.args["event"] else "Asleep"
        return pauses.wait(tx, call.id, "sleep", why, until=until)
    run.changes += 1
    return _succeed(tx, call, ended | {"waited_seconds": round(tx.now - call.retry_at)}, size)


def _result_read(tx: RunTransaction, call: Call, size: int) -> Next:
    source = call.args["call_id"]
    text = tx.text(f"{source}/result") if source.isprintable() else None
    # A sub-agent reads its own results, not those of tools that it was not given.
    if text is None or tx.call(source).thread != call.thread:
        message = "No cut result has that call_id. Copy it from the result that was cut."
        outcomes.refuse(tx, call, Failure(code=Code.NOT_FOUND, message=message, next_action=message))
        return pauses.done(tx)
    return _succeed(tx, call, answers.page(source, text, call.args["offset"], size), size)


def _delegate(tx: RunTransaction, call: Call, size: int) -> Next:
    end = tx.run.threads[call.id].end
    if end is None:
        return {"mark": tx.mark, "child": call.id}
    del tx.run.threads[call.id]
    writes = [
        {"call_id": write.id, "tool": write.tool, "args": write.args, "status": write.state}
        for write in listing.writes_under(tx, call.id)
    ]
    # The list comes first, so that it survives if the result is cut.
    output = json.loads(tx.text(f"{call.id}/output") or "null")
    result = {"writes": writes, "status": end.status, "output": end.reason or output}
    if end.status != "completed" or any(write["status"] != "succeeded" for write in writes):
        outcomes.hand_back_after(tx, call)
    return _succeed(tx, call, result, size)


_HANDLERS = {"ask_user": _ask_user, "wait": _wait, "result_read": _result_read, "delegate": _delegate}
