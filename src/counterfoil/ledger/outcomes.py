"""Recording how attempts went and how calls end."""

import json

from counterfoil.core import lifecycle, limits
from counterfoil.core.calls import TOOK_EFFECT, Attempt, Call, State
from counterfoil.core.failures import Code, Failure
from counterfoil.core.lifecycle import Event, Outcome
from counterfoil.core.runs import ToolUse
from counterfoil.core.values import Json
from counterfoil.ledger import answers
from counterfoil.ledger.inbox import close_item, open_item, proceed
from counterfoil.ledger.status import conclude
from counterfoil.ledger.trail import audit_call, conceal, cover
from counterfoil.store import usage
from counterfoil.store.run_transaction import RunTransaction

HANDED_BACK = Failure(
    code=Code.PRECONDITION_FAILED,
    reason="not_executed",
    message="Not executed, because an earlier call in this turn did not succeed.",
    next_action="Deal with the earlier call first. Propose this one again if it is still right.",
    retryable=True,
)


def refuse(tx: RunTransaction, call: Call, failure: Failure) -> None:
    """End a call that has had no effect. One that may have had stays uncertain, and is not sent again."""
    if call.doubts:
        call.barred = True
        audit_call(tx, call, "resend_refused", code=failure.code)
        return
    call.failure = failure
    lifecycle.move(call, Event.FAIL if call.attempts or call.state is State.SUSPENDED else Event.REFUSE)
    close(tx, call)


def echo(tx: RunTransaction, call: Call, earlier: Call) -> None:
    """Give a call the answer of an identical one, with no dispatch."""
    call.echo_of, call.failure = earlier.echo_of or earlier.id, earlier.failure
    lifecycle.move(call, Event.REFUSE if earlier.failure else Event.ECHO)
    _close(tx, call, answers.echo(tx.answer(earlier.id), call))


def close(
    tx: RunTransaction, call: Call, result: str = "null", size: int = limits.SHOWN_RESULT_BYTES
) -> None:
    """The consequences of a call's end. `result` is JSON, of which the model sees `size` bytes."""
    _close(tx, call, answers.answer_for(tx, call, result, size))


def _close(tx: RunTransaction, call: Call, answer: str) -> None:
    run, late = tx.run, call.ended_at is not None
    if call.state not in TOOK_EFFECT:
        call.business_key = call.reserved_at = None
    if call.side_effect and not call.dry_run:
        use = run.used.setdefault(call.tool, ToolUse(side_effect=call.side_effect, untrusted=call.untrusted))
        use.calls += not late
        use.untrusted |= call.untrusted
        if call.state is State.SUCCEEDED and not call.echo_of:
            run.changes += call.writes
            use.succeeded += 1
            use.amount += max(call.amount or 0, 0)
    if call.attempts and call.thread in run.threads:
        run.threads[call.thread].idle_turns = 0
    call.ended_at, call.changes, call.spoken = tx.now, run.changes, run.spoken
    tx.set_answer(call, answer)
    proceed(tx, call.id)
    for item in tx.open_items(call.id):
        if not item.notice:
            close_item(tx, item, "withdrawn")
    _audit_end(tx, call, answer, late)
    if call.state is State.PARTIAL:
        _notice(tx, call, "Only some of its steps were done. Finish or undo them in the back end.")
    if (
        call.ordered
        and call.state is not State.SUCCEEDED
        and call.failure != HANDED_BACK
        and not run.stopping
    ):
        hand_back_after(tx, call)


def hand_back_after(tx: RunTransaction, call: Call) -> None:
    for later in tx.calls_of(call.thread, call.turn):
        if later.number > call.number and later.ordered and not later.ended:
            refuse(tx, later, HANDED_BACK)


def _audit_end(tx: RunTransaction, call: Call, answer: str, late: bool) -> None:
    detail: Json = None
    if call.writes or call.failure:
        told = json.loads(answer)
        if call.sensitive and told.get("truncated"):
            told["result"] = cover(tx, told["result"])  # cut JSON has no fields to mask
        detail = {"answer": conceal(tx, call, told)}
        if not call.attempts:
            detail["args"] = conceal(tx, call, call.args)
    audit_call(
        tx,
        call,
        "call_ended",
        state=call.state,
        code=call.failure and call.failure.code,
        answer=cover(tx, answer),
        echo_of=call.echo_of,
        late=late or None,
        seconds=round(tx.now - call.proposed_at, 3),
        detail=detail,
    )


def record(tx: RunTransaction, call: Call, attempt: Attempt, outcome: Outcome, size: int) -> None:
    """Store how an attempt went, whether or not the runtime was still waiting to hear."""
    before = call.state
    contradicts = lifecycle.finish(call, attempt, outcome, tx.now)
    audit_call(
        tx,
        call,
        "attempt_ended",
        attempt=call.attempts.index(attempt) + 1,
        effect=outcome.effect,
        code=attempt.code,
        seconds=round(tx.now - attempt.started, 3),
    )
    if call.ended and call.state is not before:
        if before is State.FAILED:
            _reserve_again(tx, call)
        close(tx, call, outcome.result, size)
    elif call.state is State.RETRYING and attempt.code == Code.APPROVAL_REQUIRED:
        call.approval_requested, call.item_id, call.retry_at = True, None, 0
    if contradicts and before is State.FAILED:
        _notice(tx, call, "It was recorded as not applied, and then it took effect. Check for a duplicate.")
    elif contradicts:
        _notice(tx, call, "An attempt given up for lost took effect as well. Check for a duplicate.")
    conclude(tx)


def _reserve_again(tx: RunTransaction, call: Call) -> None:
    call.reserved_at = tx.now
    if call.wanted_key:
        tx.lock(f"tool:{call.ledger_name}")
        if usage.holder_state(tx, call.wanted_key, call.id) is None:
            call.business_key = call.wanted_key


def _notice(tx: RunTransaction, call: Call, why: str) -> None:
    if not any(item.notice for item in tx.open_items(call.id)):
        open_item(
            tx, "uncertain", call, why, notice=True, roles=call.plan.resolver_roles if call.plan else ()
        )
