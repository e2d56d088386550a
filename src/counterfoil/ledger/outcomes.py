"""Recording how attempts went and how calls end."""

import json

from counterfoil.core import lifecycle, limits
from counterfoil.core.calls import TOOK_EFFECT, Attempt, Call, State
from counterfoil.core.contract import Contract
from counterfoil.core.events.calls import AttemptAssumed, AttemptEnded, CallEnded, ResendRefused
from counterfoil.core.failures import Code, Failure
from counterfoil.core.lifecycle import Event, Outcome
from counterfoil.core.runs import ToolUse
from counterfoil.core.values import Json
from counterfoil.ledger import answers, reversals
from counterfoil.ledger.inbox import close_item, open_item, proceed
from counterfoil.ledger.status import conclude
from counterfoil.ledger.trail import conceal, cover
from counterfoil.store import usage
from counterfoil.store.run_transaction import RunTransaction

HANDED_BACK = Failure(
    code=Code.PRECONDITION_FAILED,
    reason="not_executed",
    message="Not executed: an earlier call in this turn did not succeed, or brought news you had not seen.",
    next_action="Deal with the earlier call first. Propose this one again if it is still right.",
    retryable=True,
)


def refuse(tx: RunTransaction, call: Call, failure: Failure) -> None:
    """End a call that has had no effect. One that may have had stays uncertain, and is not sent again."""
    if not call.doubts and failure != HANDED_BACK and _may_be_forgotten(tx, call):
        lifecycle.begin(call, _unknown_attempt(tx))
        assume(tx, call)
    if call.doubts:
        call.barred = True
        tx.record_call(call, ResendRefused(code=failure.code))
        return
    call.failure = failure
    lifecycle.move(call, Event.FAIL if call.attempts or call.state is State.SUSPENDED else Event.REFUSE)
    close(tx, call)


def _may_be_forgotten(tx: RunTransaction, call: Call) -> bool:
    """Whether the write was open in a backup, and so may have been sent in the time that a restore lost."""
    run = tx.run
    in_backup = run.doubted is not None and call.number <= run.restored_calls
    return in_backup and call.writes and call.restores != run.restores


def _unknown_attempt(tx: RunTransaction) -> Attempt:
    return Attempt(
        token="",
        worker="",
        started=tx.now,
        deadline=tx.now,
        contract="",
        retry="never",
        late_window=Contract.late_window.total_seconds(),
        key_lifetime=0,
    )


def assume(tx: RunTransaction, call: Call) -> None:
    """The attempt just begun is not sent: it stands for the one that a restore may have lost."""
    lifecycle.assume(call, call.attempts[-1], tx.now)
    call.restores = tx.run.restores
    tx.record_call(call, AttemptAssumed(attempt=len(call.attempts)))
    for item in tx.open_items(call.id):
        close_item(tx, item, "withdrawn")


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
        tx.lock(f"tool:{call.ledger_name}")
        if usage.holder_state(tx, call.wanted_key, call.id) is None:
            call.business_key = call.wanted_key


def _notice(tx: RunTransaction, call: Call, why: str) -> None:
    if not any(item.notice for item in tx.open_items(call.id)):
        open_item(
            tx, "uncertain", call, why, notice=True, roles=call.plan.resolver_roles if call.plan else ()
        )
