"""Asking a tool's reconciler whether an uncertain call took effect."""

from typing import Any

from counterfoil.activities import pauses
from counterfoil.activities.invocation import consult, outcome_of
from counterfoil.activities.review import NoFacts, ask_hook
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene, survey
from counterfoil.core import lifecycle
from counterfoil.core.calls import TOOK_EFFECT, Finding, Lookup, State
from counterfoil.core.failures import Declined, NotApplied, ToolError
from counterfoil.core.wire import Next
from counterfoil.ledger import outcomes
from counterfoil.ledger.inbox import proceed
from counterfoil.ledger.status import conclude
from counterfoil.ledger.trail import audit_call
from counterfoil.store.run_transaction import RunTransaction


async def look_up(rt: Runtime, scene: Scene) -> Next | None:
    assert scene.tool
    tool = scene.tool
    try:
        resource, _ = await ask_hook(rt, scene, tool, "resource")
    except NoFacts:
        resource = None  # the write may itself have removed the record
    ctx = scene.context(rt.deps, resource, next_attempt=False)
    value = await consult(tool.hooks["reconcile"], scene.args(), ctx, tool.contract.timeout.total_seconds())
    lookup = Lookup(began=scene.situation.now, attempts=len(scene.call.attempts), finding=finding_of(value))
    if isinstance(value, Declined):
        value = ToolError(value.code, value.message, retryable=False)
    outcome = None
    if lookup.finding != "not_applied":
        outcome = outcome_of(value, writes=True, redact=rt.redact, ctx=ctx, discreet=scene.call.discreet)

    def record(tx: RunTransaction) -> Next | None:
        call = tx.call(scene.call.id)
        audit_call(tx, call, "looked_up", finding=lookup.finding)
        if call.state in TOOK_EFFECT or (call.ended and lookup.finding != "found"):
            return pauses.done(tx)
        if lookup.finding == "no_answer" and call.lookups != scene.call.lookups:
            return None  # several workers' sweepers asked at once, which counts as one try
        if call.ended:  # a person has just said otherwise
            assert outcome
            outcomes.record(tx, call, call.attempts[-1], outcome, scene.result_bytes)
            return pauses.done(tx)
        lifecycle.learn(call, lookup, survey(rt, tx, call).situation)
        if call.state is State.RETRYING:
            proceed(tx, call.id)
        if not call.ended:
            return None
        assert outcome
        if call.state is State.FAILED:
            call.failure = outcome.failure
        outcomes.close(tx, call, outcome.result, scene.result_bytes)
        conclude(tx)
        return pauses.done(tx)

    return await rt.db.change(scene.run.id, record)


def finding_of(value: Any) -> Finding:
    if isinstance(value, NotApplied) or value is NotApplied:
        return "not_applied"
    if isinstance(value, Declined):
        return "declined"
    # An empty search result, or False, is not a receipt.
    empty = value is None or (isinstance(value, bool | int | str | list | tuple | dict) and not value)
    return "no_answer" if empty or isinstance(value, BaseException | type) else "found"
