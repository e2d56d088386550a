"""Storing a model's reply as a turn, and saying what follows from it."""

from dataclasses import dataclass

from pydantic import ValidationError

from counterfoil.activities import budgets, pauses, proposals
from counterfoil.activities.compaction import FROM_RUNTIME
from counterfoil.app import Agent, App
from counterfoil.core import limits
from counterfoil.core.calls import Call
from counterfoil.core.conversation import Proposal, Reply
from counterfoil.core.failures import Code, Failure
from counterfoil.core.runs import End, Run, Thread, Turn
from counterfoil.core.values import compact, storable
from counterfoil.core.wire import Next, Proposed
from counterfoil.ledger import outcomes, runs
from counterfoil.ledger.inbox import proceed
from counterfoil.store import listing
from counterfoil.store.run_transaction import RunTransaction

_TOO_MANY = Failure(
    code=Code.PRECONDITION_FAILED,
    message=f"A turn holds at most {limits.CALLS_A_TURN} calls. This one was not made.",
    next_action="Propose it again in a later turn.",
    retryable=True,
)
_OVER_BUDGET = Failure(
    code=Code.NOT_AUTHORIZED, reason="budget_exhausted", message="The budget for calls is used up."
)


@dataclass(frozen=True)
class NewTurn:
    before: Thread
    agent: Agent
    model: str
    seconds: float  # that the model took
    reply: Reply
    calls: list[tuple[Call, Failure | None]]
    output: str  # JSON
    correction: str | None  # why the reply will not do as the final one


def read(run: Run, thread: Thread, agent: Agent, model: str, seconds: float, reply: Reply) -> NewTurn:
    """Runs users' validators, so it is kept out of the transaction."""
    calls = [
        proposals.propose(run, thread, agent, position, proposal, truncated=reply.truncated)
        for position, proposal in enumerate(reply.calls, 1)
    ]
    whole = [Proposal(tool=storable(call.tool), arguments=storable(call.arguments)) for call in reply.calls]
    reply = reply.model_copy(
        update={"text": storable(reply.text), "calls": whole, "opaque": storable(reply.opaque)}
    )
    output, correction = ("", None) if calls else _final(agent, reply)
    return NewTurn(thread, agent, model, seconds, reply, calls, output, correction)


def _final(agent: Agent, reply: Reply) -> tuple[str, str | None]:
    if reply.truncated:
        return "", "Your reply was cut off. Give it again, shorter."
    if agent.output is None:
        return compact(reply.text), None
    text = reply.text.strip().removeprefix("```json").strip("`")
    try:
        return agent.output.model_validate_json(text).model_dump_json(by_alias=True), None
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'reply'}: {e['msg']}." for e in error.errors()[:10])
        return "", f"Your final reply does not fit its schema. {' '.join(problems)} Give it again, as JSON."
    except Exception as error:  # a validator's own fault must not have the model asked for ever, uncounted
        return "", f"Your final reply could not be checked ({type(error).__name__}). Give it again, as JSON."


def note_start(tx: RunTransaction) -> None:
    if not tx.run.verified:
        tx.run.verified = True
        tx.audit("run_started", agent=tx.run.agent)


def store(app: App, tx: RunTransaction, new: NewTurn) -> Next:
    run, reply, thread = tx.run, new.reply, tx.run.threads.get(new.before.id)
    if thread is None or thread.turn != new.before.turn or run.stopping:
        return standing(tx, new.before.id)  # the first writer wins
    note_start(tx)
    heard = (thread.heard, new.before.told)
    thread.turn, thread.heard = thread.turn + 1, new.before.told
    thread.outages = thread.overflows = 0
    thread.idle_turns += 1
    tx.add_turn(thread.id, Turn(number=thread.turn, at=tx.now, heard=heard, model=new.model, reply=reply))
    proceed(tx, thread.id)
    allowed = budgets.charge(app, run, thread, reply)
    spent = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens, "cost": reply.cost}
    tx.audit(
        "turn_taken",
        agent=thread.agent,
        thread=None if thread.id == run.id else thread.id,
        turn=thread.turn,
        model=new.model,
        calls=len(new.calls),
        seconds=round(new.seconds, 3),
        **spent,
    )
    calls = _add_calls(tx, new, allowed)
    if reply.cost is None and any(budget.cost for _, budget, _ in budgets.binding(app, run, thread)):
        reason = f"The budget limits cost, but the price of {new.model} is not known. Limit tokens instead."
        runs.stop(tx, End(status="failed", code="budget_exhausted", reason=reason))
    elif calls:
        return {"mark": tx.mark, "calls": [_proposed(call) for call in calls if not call.ended]}
    else:
        _finish(tx, thread, new)
    return standing(tx, thread.id)


def _add_calls(tx: RunTransaction, new: NewTurn, allowed: int) -> list[Call]:
    calls = [tx.add(call.model_copy()) for call, _ in new.calls]
    for number, call in enumerate(calls, tx.run.spent.calls - len(calls) + 1):
        call.number, call.proposed_at = number, tx.now
    for position, (call, (_, failure)) in enumerate(zip(calls, new.calls, strict=True), 1):
        if position > allowed:
            failure = _OVER_BUDGET
        elif position > limits.CALLS_A_TURN:
            failure = _TOO_MANY
        if failure and not call.ended:
            outcomes.refuse(tx, call, failure)
    return calls


def _finish(tx: RunTransaction, thread: Thread, new: NewTurn) -> None:
    if new.correction is None:
        tx.put_text(runs.output_name(thread.id), new.output, replace=True)
        thread.corrections = thread.idle_turns = 0
        if thread.told > thread.heard:
            return  # a message came while the model was writing
        thread.end = End(status="completed", code="completed")
    elif thread.corrections < new.agent.output_corrections:
        thread.corrections += 1
        runs.tell(tx, thread, FROM_RUNTIME + new.correction)
        return
    else:
        reason = f"The model's final reply was still unusable after {thread.corrections} corrections."
        thread.end = End(status="failed", code="invalid_output", reason=reason)
    if thread.id == tx.run.id:
        runs.stop(tx, thread.end)


def standing(tx: RunTransaction, thread_id: str) -> Next:
    """Where a thread stands: ended, or with these calls open."""
    run, thread = tx.run, tx.run.threads.get(thread_id)
    if run.end and run.ended_at:
        summary = runs.summary(run, listing.unsuccessful_writes(tx))
        return {"mark": tx.mark, "end": {"status": run.end.status, "code": run.end.code, "summary": summary}}
    end = thread.end if thread else End(status="completed", code="completed")
    if end and thread_id != run.id:
        return {"mark": tx.mark, "end": {"status": end.status, "code": end.code, "summary": end.reason}}
    if run.stopping:
        why = "The run is stopping, and a write is still in flight"
        return pauses.done(tx) | {"wait": {"kind": "attempt", "why": why, "seconds": 1, "parked": False}}
    assert thread
    return {
        "mark": tx.mark,
        "calls": [_proposed(c) for c in tx.calls_of(thread_id, thread.turn) if not c.ended],
    }


def _proposed(call: Call) -> Proposed:
    kind = "dry run" if call.dry_run else call.side_effect
    return {"id": call.id, "tool": call.tool, "summary": f"{kind} call", "ordered": call.ordered}
