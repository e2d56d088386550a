"""Models repeat themselves. An earlier, identical call may already hold the answer."""

from dataclasses import dataclass

from counterfoil.core.calls import TOOK_EFFECT, Call
from counterfoil.core.contract import Contract
from counterfoil.core.failures import Code
from counterfoil.ledger.outcomes import HANDED_BACK
from counterfoil.store.run_transaction import RunTransaction


@dataclass(frozen=True)
class Precedent:
    answer: Call | None = None  # give its answer again, and dispatch nothing
    done_before: str | None = None  # it succeeded and something has changed since: a slip, or meant?
    handed_back: Call | None = None  # never executed, so its votes still count
    ruled_out: bool = False  # a person has just found that it was not applied


def precedent(tx: RunTransaction, call: Call, contract: Contract) -> Precedent:
    handed_back = latest = twin = None
    for twin in tx.twins(call):
        if twin.failure != HANDED_BACK:
            latest = twin
            break
        if twin.item_id and handed_back is None:
            handed_back = twin
    if latest and not call.attempts and _still_stands(tx, latest):
        return Precedent(answer=latest)
    done = None
    if call.writes and contract.retry != "idempotent" and not contract.repeatable and twin:
        done = latest if latest and latest.state in TOOK_EFFECT else tx.twin_with_effect(call)
    if done and done.changes == tx.run.changes and not call.attempts:
        return Precedent(answer=done)
    recent = latest.failure if latest and latest.restores == tx.run.restores else None
    ruled_out = recent is not None and recent.reason == "not_applied"
    return Precedent(None, (done.echo_of or done.id) if done else None, handed_back, ruled_out)


def _still_stands(tx: RunTransaction, earlier: Call) -> bool:
    failure = earlier.failure
    if failure is None or failure.retryable:
        return False
    if failure.code is Code.APPROVAL_REJECTED:
        return earlier.spoken == tx.run.spoken
    # A denial is cheap to ask for again, and may rest on what the run has read since.
    remembered = earlier.attempts or earlier.echo_of or failure.code is Code.APPROVAL_EXPIRED
    return bool(remembered) and earlier.changes == tx.run.changes
