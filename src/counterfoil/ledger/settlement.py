"""Recording what became of a write after its tool returned: it settled, bounced, came back or is overdue."""

from counterfoil.core import lifecycle, limits
from counterfoil.core.calls import Call, Lookup, Report, State
from counterfoil.core.contract import Contract
from counterfoil.core.errors import Forbidden, Refused
from counterfoil.core.events.calls import CallReversed, CallSettled, SettlementReported
from counterfoil.core.failures import Code, Failure
from counterfoil.core.items import Unsettled
from counterfoil.core.lifecycle import Event, Outcome, Situation
from counterfoil.core.principal import OPERATOR, SETTLEMENT
from counterfoil.core.settlement import Meaning, meaning_of
from counterfoil.core.values import Json, compact, digest
from counterfoil.ledger import answers, lookups, outcomes, reservations, reversals, runs
from counterfoil.ledger.inbox import close_item, open_item
from counterfoil.ledger.status import ASK_AFTER, OVERDUE, interrupt_sleep, wake
from counterfoil.ledger.trail import actor, conceal
from counterfoil.store import settlement
from counterfoil.store.run_transaction import RunTransaction

_MOST_REPORTS = 20  # different ones, of one call

_WHY: dict[Unsettled, str] = {
    "bounced": "It was accepted, and then it failed. Its key and amount are free, so it can be made again.",
    "returned": "It succeeded, and then it came back. Its key and amount are free, so it can be made again.",
    "overdue": "The back end accepted it, and has not said in time whether it settled. Look there.",
    "contradicted": "The back end has said both that it succeeded and that it failed. Look there.",
}


def reference_key(tx: RunTransaction, reference: str) -> str:
    return digest(["reference", reference], tx.identity.salt)


def route(tx: RunTransaction, reference: str, report: Report) -> str | None:
    """The id of the call with this reference. If none has it yet, the report is kept until one does."""
    by = report.by
    assert by
    if not by.has_one_of((SETTLEMENT, OPERATOR)) or tx.revoked([by]):
        raise Forbidden(f"{by.id} cannot settle a call: that is for the role {SETTLEMENT} or {OPERATOR}.")
    settlement.lock(tx, key := reference_key(tx, reference))
    found = [call.id for call in settlement.with_reference(tx, key) if _is_about(report, call)]
    if len(found) > 1:
        raise Refused(f"{len(found)} calls have that reference. Name the tool too, or the call's id.")
    if not found and not any(map(report.is_like, settlement.early(tx, key).values())):
        settlement.keep_early(tx, key, report)
    return found[0] if found else None


def _is_about(report: Report, call: Call) -> bool:
    tenant = report.by.tenant if report.by else None
    return tenant in (None, call.tenant) and report.tool in (None, call.tool, call.ledger_name)


def settle(tx: RunTransaction, call_id: str, report: Report) -> bool:
    """Record a person's or a webhook's report. Returns False if the very same had come before."""
    assert report.by
    runs.require(tx, report.by, "settle a call", SETTLEMENT, OPERATOR)
    call = tx.call(call_id)
    if not (call.writes and call.attempts):
        what = f"only repeated {call.echo_of}" if call.echo_of else "is not a write that was sent"
        raise Refused(f"{call.id} {what}, so there is nothing to settle.")
    if len(call.reports) >= _MOST_REPORTS and not any(map(report.is_like, call.reports)):
        raise Refused(f"{call.id} has had {_MOST_REPORTS} different reports. Settle it in the inbox.")
    return hear(tx, call, report)


def hear(tx: RunTransaction, call: Call, report: Report) -> bool:
    """Record a report and act on it, unless the very same has come before."""
    if any(map(report.is_like, call.reports)):
        return False
    _enter(tx, call, report)
    _heed_reports(tx, call)
    return True


def _enter(tx: RunTransaction, call: Call, report: Report) -> None:
    call.reports.append(report.model_copy())
    detail = conceal(tx, call, {"reason": report.reason}) if report.reason else None
    who = actor(report.by) if report.by else "runtime"
    tx.record_call(call, SettlementReported(actor=who, succeeded=report.succeeded, detail=detail))


def follow_up(tx: RunTransaction, call: Call, outcome: Outcome | None, contract: Contract) -> None:
    """After an attempt or a look-up: watch a write that is now pending, and heed reports that came early."""
    if outcome and outcome.effect == "pending" and call.accepted_at is None:
        call.accepted_at, call.reference = tx.now, outcome.reference
        if call.state is State.PENDING:
            tx.post(OVERDUE, call.id, after=contract.settles_within.total_seconds())
            if "settlement" in contract.hooks:
                tx.post(ASK_AFTER, call.id)
        if outcome.reference:
            _claim_early_reports(tx, call, outcome.reference)
    if call.reports:
        _heed_reports(tx, call)


def _claim_early_reports(tx: RunTransaction, call: Call, reference: str) -> None:
    call.reference_key = key = reference_key(tx, reference)
    settlement.lock(tx, key)
    for id, report in settlement.early(tx, key).items():
        if _is_about(report, call):
            settlement.drop_early(tx, id)
            if not any(map(report.is_like, call.reports)):
                _enter(tx, call, report)


def _heed_reports(tx: RunTransaction, call: Call) -> None:
    for report in [report for report in call.reports if not report.heeded]:
        match meaning_of(report, call):
            case Meaning.TOO_EARLY:
                return
            case Meaning.FINDING:
                if not _as_look_up(tx, call, report):
                    continue
            case Meaning.SETTLES:
                _succeed(tx, call, report.result)
            case Meaning.BOUNCES:
                _fail(tx, call, report.reason)
                _tell(tx, call, "bounced", report.reason)
            case Meaning.RETURNS:
                _fail(tx, call, report.reason)
                _tell(tx, call, "returned", report.reason)
            case Meaning.CONTRADICTS:
                if call.reserved_at is None:  # nothing may be paid in its place until a person has looked
                    reservations.take_again(tx, call)
                _tell(tx, call, "contradicted")
        report.heeded, report.result = True, None


def _as_look_up(tx: RunTransaction, call: Call, report: Report) -> bool:
    """Let a report settle an uncertain write, as a reconciler's word would. Returns whether it did."""
    found = Lookup(
        began=tx.now, attempts=len(call.attempts), finding="found" if report.succeeded else "declined"
    )
    outcome = Outcome("succeeded", result=compact(report.result))
    if not report.succeeded:
        outcome = Outcome("none", _bounce(report.reason))
    situation = Situation(tx.now, None, False, tx.last_seen(call), tx.run.restored_at)
    lookups.record(tx, call, found, outcome, situation, limits.SHOWN_RESULT_BYTES)
    wake(tx, call.thread)
    return call.ended


def _bounce(reason: str) -> Failure:
    return Failure(
        code=Code.BUSINESS_RULE_FAILED,
        reason="bounced",
        message=f"The back end accepted it, and then it failed. {reason}".rstrip(),
        next_action="Deal with the cause. Then propose it again, if it is still needed.",
        retryable=True,
    )


def _succeed(tx: RunTransaction, call: Call, result: Json) -> None:
    if call.reserved_at is None:
        reservations.take_again(tx, call)
    if not call.ended:
        call.failure = None
        lifecycle.move(call, Event.SUCCEED)
        outcomes.close(tx, call, compact(result))
        wake(tx, call.thread)
        return
    with reservations.recounted(tx, call):
        call.failure = call.reversed_at = None
        lifecycle.move(call, Event.SETTLE)
    answers.put_final_result(tx, call, result)
    if call.undoes:
        reversals.undone(tx, call)
    _settled(tx, call)


def _fail(tx: RunTransaction, call: Call, reason: str) -> None:
    if call.state is State.PENDING:
        with reservations.recounted(tx, call):
            call.failure = _bounce(reason)
            lifecycle.move(call, Event.BOUNCE)
        reservations.release(call)
        answers.put_final_result(tx, call, None)
        _settled(tx, call)
    else:
        reversals.mark_reversed(tx, call)
        tx.record_call(call, CallReversed(detail=conceal(tx, call, {"reason": reason})))


def _settled(tx: RunTransaction, call: Call) -> None:
    seconds = round(tx.now - (call.accepted_at or tx.now), 3)
    tx.record_call(call, CallSettled(state=call.state, seconds=seconds))
    if call.keyless:
        call.caller_key = None
    if call.state is State.FAILED:
        tx.run.changes += 1
    for item in tx.open_items(call.id):
        if item.unsettled == "overdue":
            close_item(tx, item, "withdrawn")
    interrupt_sleep(tx)


def _tell(tx: RunTransaction, call: Call, what: Unsettled, reason: str = "") -> None:
    """Open an item about the write, in place of any earlier one."""
    for item in tx.open_items(call.id):
        if item.unsettled:
            close_item(tx, item, "withdrawn")
    why = f"{_WHY[what]} Reason: {reason}" if reason else _WHY[what]
    open_item(tx, "uncertain", call, why, notice=True, unsettled=what, roles=call.resolver_roles)


def note_overdue(tx: RunTransaction, call: Call) -> None:
    if call.state is State.PENDING and not any(item.unsettled for item in tx.open_items(call.id)):
        _tell(tx, call, "overdue")


def resolve(tx: RunTransaction, call: Call, *, applied: bool, reason: str, result: Json) -> None:
    """Make the ledger say what a person has found in the back end."""
    stands = call.state in (State.SUCCEEDED, State.PARTIAL)
    if applied and not stands:
        _succeed(tx, call, result)
    elif not applied and (stands or call.state is State.PENDING):
        _fail(tx, call, reason)
    elif not applied:
        reservations.release(call)
