"""Recording what the built-in tools do to a run: questions, sleeps and sub-agents."""

from counterfoil.core import lifecycle
from counterfoil.core.calls import SEPARATOR, Call, State
from counterfoil.core.runs import Thread
from counterfoil.core.values import Json, JsonObject, compact, loads
from counterfoil.ledger import answers, outcomes, runs
from counterfoil.ledger.inbox import open_item, proceed
from counterfoil.store.run_transaction import RunTransaction


def suspend(tx: RunTransaction, call: Call, kind: str) -> None:
    """Begin a built-in of this kind. It then waits on the ledger alone, so no worker is held."""
    lifecycle.move(call, lifecycle.Event.SUSPEND)
    proceed(tx, call.id)
    call.builtin, call.retry_at = kind, tx.now
    tx.run.threads[call.thread].idle_turns = 0


def succeed(tx: RunTransaction, call: Call, result: Json, size: int) -> None:
    lifecycle.move(call, lifecycle.Event.SUCCEED)
    outcomes.close(tx, call, compact(result), size)


def ask(tx: RunTransaction, call: Call) -> None:
    call.item_id = open_item(tx, "question", call, call.args["question"]).id


def start_sub_agent(tx: RunTransaction, call: Call, agent: str) -> None:
    thread = tx.run.threads[call.id] = Thread(id=call.id, agent=agent, calls_before=tx.run.spent.calls)
    runs.tell(tx, thread, call.args["task"])


def dismiss_sub_agent(tx: RunTransaction, call: Call) -> None:
    del tx.run.threads[call.id]


def awaited_write(tx: RunTransaction, call: Call) -> Call | None:
    """The write of this run whose settlement a `wait` is for, if it names one that was accepted."""
    write = tx.get(Call, call.args.get("call_id") or "")
    # As with results, an agent learns only of its own calls and of its sub-agents'.
    own = write is not None and write.id.startswith(call.thread + SEPARATOR)
    return write if write and own and write.accepted_at else None


def end_sleep(tx: RunTransaction, call: Call, until: float) -> JsonObject | None:
    """Take up whatever ends a `wait` now, and say what that was. None if nothing does."""
    run = tx.run
    root, thread = run.threads[run.id], run.threads[call.thread]
    ended: JsonObject
    if event := next((event for event in run.events if event[0] == call.args["event"]), None):
        run.events.remove(event)
        ended = {"ended_by": "event", "event": event[0], "data": loads(tx.text(event[1]) or "null")}
        call.untrusted = ended["data"] is not None  # its sender need not be the requester
    elif (write := awaited_write(tx, call)) and write.state is not State.PENDING:
        told = write.failure.for_model(write.state) if write.failure else {"status": write.state}
        result = {"result": answers.result_of(tx, write.id)} if write.state is State.SUCCEEDED else {}
        ended = {"ended_by": "settlement", "call_id": write.id, **told, **result}
        call.untrusted, call.untrusted_fields = write.untrusted, write.untrusted_fields
    elif root.told > max(root.heard, thread.noticed):
        ended = {"ended_by": "message"}
        if thread is not root:  # it will never hear the message, which must not end its every wait
            thread.noticed = root.told
            ended["next_action"] = "The requester has written to the agent above you. Report back soon."
    elif until <= tx.now:
        ended = {"ended_by": "time"}
    else:
        return None
    run.changes += 1
    return ended
