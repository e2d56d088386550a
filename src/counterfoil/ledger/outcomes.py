"""Recording how attempts went and how calls end."""

from counterfoil.core import calls, lifecycle, limits
from counterfoil.core.calls import TOOK_EFFECT, Attempt, Call, State
from counterfoil.core.events.calls import AttemptEnded, CallEnded, HookFailed, ResendRefused
from counterfoil.core.failures import Code, Failure
from counterfoil.core.lifecycle import NO_REPLY, Event, Outcome
from counterfoil.core.runs import ToolUse
from counterfoil.core.steps import Again, Done
from counterfoil.core.values import Json, loads
from counterfoil.ledger import answers, restores, reversals
from counterfoil.ledger.inbox import close_item, open_item, proceed
from counterfoil.ledger.status import conclude, wake
from counterfoil.ledger.trail import conceal, cover
from counterfoil.store import usage
from counterfoil.store.run_transaction import RunTransaction

HANDED_BACK = Failure(
    code=Code.PRECONDITION_FAILED,
    reason=calls.HANDED_BACK,
    message="Not executed: an earlier call in this turn did not succeed, or brought news you had not seen.",
    next_action="Deal with the earlier call first. Propose this one again if it is still right.",
    retryable=True,
)
_STOPPED = Failure(
    code=Code.NOT_AUTHORIZED, reason="stopped", message="The run stopped before it was retried."
)


def refuse(tx: RunTransaction, call: Call, failure: Failure) -> None:
    """End a call that has had no effect. One that may have had stays uncertain, and is not sent again."""
    if not call.doubts and failure is not HANDED_BACK and restores.was_open_in_backup(tx, call):
        restores.assume_sent_unseen(tx, call)
    if call.doubts:
        call.barred = True
        tx.record_call(call, ResendRefused(code=failure.code))
        return
    call.failure = failure
    lifecycle.move(call, Event.FAIL if call.attempts or call.state is State.SUSPENDED else Event.REFUSE)
    close(tx, call)


def stop(tx: RunTransaction, call: Call) -> None:
    """End a call of a stopped run that would otherwise have been retried."""
    refuse(tx, call, _STOPPED)
    conclude(tx)


def hook_failed(tx: RunTransaction, call: Call, failure: Failure, retry_after: float, most: int) -> None:
    """Have a call whose hook failed wait and try again or, after `most` tries, end it."""
    call.hook_failures += 1
    tx.record_call(call, HookFailed(code=failure.code))
    if failure.retryable and call.hook_failures < most:
        call.retry_at = tx.now + max(retry_after, lifecycle.jittered(0.5, 30, call.hook_failures))
    else:
        refuse(tx, call, failure.after_retries())


def progress(tx: RunTransaction, call: Call) -> Done | Again:
    """What a step answers once it has changed a call."""
    return Done(tx.mark) if call.ended else Again()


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
    if call.keyless:
        call.caller_key = None
    if call.side_effect and not call.dry_run:
        use = run.used.setdefault(call.tool, ToolUse(side_effect=call.side_effect, untrusted=call.untrusted))
        use.calls += not late
        use.untrusted |= call.untrusted
        if call.state is State.SUCCEEDED and not call.echo_of:
            run.changes += call.writes
            use.succeeded += 1
            use.amount += abs(call.amount or 0)
    if call.attempts and call.thread in run.threads:
        run.threads[call.thread].idle_turns = 0
    call.ended_at, call.changes, call.spoken = tx.now, run.changes, run.spoken
    tx.set_answer(call, answer)
    proceed(tx, call.id)
    for item in tx.open_items(call.id):
        if not item.notice:
            close_item(tx, item, "withdrawn")
    _audit_end(tx, call, answer, late)
    if call.undoes and call.state is State.SUCCEEDED:
        reversals.undone(tx, call)
    if call.state is State.PARTIAL:
        _notice(tx, call, "Only some of its steps were done. Finish or undo them in the back end.")
    if call.ordered and call.state is not State.SUCCEEDED and not call.handed_back and not run.stopping:
        hand_back_after(tx, call)


def hand_back_after(tx: RunTransaction, call: Call) -> None:
    for later in tx.calls_of(call.thread, call.turn):
        if later.number > call.number and later.ordered and not later.ended:
            refuse(tx, later, HANDED_BACK)


def _audit_end(tx: RunTransaction, call: Call, answer: str, late: bool) -> None:
    detail: Json = None
    if call.writes or call.failure:
        told = loads(answer)
        if call.sensitive and told.get("truncated"):
            told["result"] = cover(tx, told["result"])  # cut JSON has no fields to mask
        detail = {"answer": conceal(tx, call, told)}
        if not call.attempts:
            detail["args"] = conceal(tx, call, call.args)
    tx.record_call(
        call,
        CallEnded(
            state=call.state,
            code=call.failure.code if call.failure else None,
            answer=cover(tx, answer),
            echo_of=call.echo_of,
            late=late or None,
            seconds=round(tx.now - call.proposed_at, 3),
            detail=detail,
        ),
    )


def give_up(tx: RunTransaction, call: Call, size: int) -> None:
    """Stop waiting to hear from the attempt in flight. Its function may still be running."""
    lost = Outcome("unknown" if call.writes else "none", NO_REPLY, exited=False)
    record(tx, call, call.attempts[-1], lost, size)


def report(
    tx: RunTransaction, call: Call, attempt: Attempt, outcome: Outcome, size: int, *, late: bool
) -> None:
    """Store the word of the worker that made an attempt. If that is late, a workflow may be waiting."""
    if late or attempt.effect is not None:
        wake(tx, call.thread)
    record(tx, call, attempt, outcome, size)


def record(tx: RunTransaction, call: Call, attempt: Attempt, outcome: Outcome, size: int) -> None:
    """Store how an attempt went, whether or not the runtime was still waiting to hear."""
    before = call.state
    contradiction = lifecycle.finish(call, attempt, outcome, tx.now)
    tx.record_call(
        call,
        AttemptEnded(
            attempt=call.attempts.index(attempt) + 1,
            effect=outcome.effect,
            code=attempt.code,
            seconds=round(tx.now - attempt.started, 3),
        ),
    )
    if call.ended and call.state is not before:
        if before is State.FAILED:
            _reserve_again(tx, call)
        close(tx, call, outcome.result, size)
    elif call.state is State.RETRYING and call.state is not before:
        proceed(tx, call.id)  # the doubt is gone, so nobody may still resolve it
        if call.attempts[-1].code == Code.APPROVAL_REQUIRED:
            call.approval_requested, call.item_id, call.retry_at = True, None, 0
    if contradiction:
        _notice(tx, call, contradiction)
    conclude(tx)


def _reserve_again(tx: RunTransaction, call: Call) -> None:
    call.reserved_at = tx.now
    if call.wanted_key:
        usage.lock(tx, call.ledger_name)
        if usage.key_holder(tx, call, call.wanted_key) is None:
            call.business_key = call.wanted_key


def _notice(tx: RunTransaction, call: Call, why: str) -> None:
    if not any(item.notice for item in tx.open_items(call.id)):
        open_item(tx, "uncertain", call, why, notice=True, roles=call.resolver_roles)
