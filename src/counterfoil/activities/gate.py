"""The one gate: check for a repeat, load the resource, decide, record the intent, dispatch.

Arguments were validated and frozen when the turn was stored. Each function here returns what the workflow
should do next, or None to have the call looked at afresh.
"""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress

from counterfoil.activities import builtins, dispatch, pauses
from counterfoil.activities.review import NoFacts, Review, gather_facts, preview_of, record_decision, review
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene, survey
from counterfoil.core import lifecycle, quorum
from counterfoil.core.calls import Call
from counterfoil.core.decision import Decision, PolicyFault
from counterfoil.core.failures import TRANSIENT, Code, Failure, classify
from counterfoil.core.lifecycle import Step
from counterfoil.core.values import Json, clip
from counterfoil.core.wire import Next
from counterfoil.ledger import approvals, outcomes
from counterfoil.ledger.trail import audit_call
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.builtin import Builtin
from counterfoil.tools.tool import Tool

log = logging.getLogger(__name__)

Change = Callable[[RunTransaction, Call], Next | None]

_CHANGED = Failure(
    code=Code.PRECONDITION_FAILED,
    reason="tool_changed",
    message="The tool was changed or removed after this call was proposed, so it was not made.",
    next_action="Look at the tools as they are now, and propose it again if it is still needed.",
    retryable=True,
)
_NEEDS_NEW_APPROVAL = Failure(code=Code.APPROVAL_REQUIRED, message="Sending it again needs a new approval.")


async def send(rt: Runtime, scene: Scene) -> Next | None:
    tool = scene.tool
    if earlier := scene.precedent.answer:
        return await _commit(rt, scene, lambda tx, call: outcomes.echo(tx, call, earlier))
    if tool is None:
        return await _commit(rt, scene, lambda tx, call: outcomes.refuse(tx, call, _CHANGED))
    if tool.source and (held := await tool.source.hold(tool.name)):
        return await _commit(rt, scene, lambda tx, call: pauses.wait(tx, call.id, "hold", held, poll=30))
    try:
        return await _decide(rt, scene, tool)
    except InvalidArguments:
        return await _commit(rt, scene, lambda tx, call: outcomes.refuse(tx, call, _CHANGED))
    except NoFacts as error:
        missing = error
        return await _commit(rt, scene, lambda tx, call: _without_facts(tx, call, tool, missing))
    except PolicyFault as error:
        fault = error
        return await _commit(rt, scene, lambda tx, call: _without_policy(tx, call, fault))


async def _decide(rt: Runtime, scene: Scene, tool: Tool) -> Next | None:
    args = scene.args()
    facts = await gather_facts(rt, scene, tool)
    # Votes were given for a preview, so it must still be the same. An effect in doubt may have changed it.
    previewed = scene.item is not None and not scene.call.doubts
    preview = await preview_of(rt, scene, tool, facts) if previewed else None
    counted = scene.call.writes and rt.policy.usage_windows
    async with rt.usage_turns[tool.contract.ledger_name] if counted else nullcontext():
        result = await review(rt, scene, tool, facts)
        if scene.forgotten:
            return await _commit(rt, scene, lambda tx, call: dispatch.assume_sent(rt, tx, scene, result))
        cleared = result.decision.verdict == "allow" and _votes_stand(scene, result, preview)
        if cleared and isinstance(tool, Builtin):
            return await _commit(rt, scene, lambda tx, call: builtins.begin(rt, tx, scene, result))
        claim = await dispatch.claim(rt, scene, tool, result) if cleared else None
    if cleared:
        return await dispatch.run(rt, scene, claim, args) if isinstance(claim, dispatch.Claim) else claim
    if result.decision.verdict == "deny" or scene.call.doubts:
        return await _commit(rt, scene, lambda tx, call: _deny(tx, scene, result))
    if not previewed:
        preview = await preview_of(rt, scene, tool, facts)
    await _ask_ahead(rt, scene)  # first, so that a run which shows as waiting has all its items open
    return await _commit(rt, scene, lambda tx, call: _ask(tx, scene, result, preview))


def _votes_stand(scene: Scene, result: Review, preview: Json) -> bool:
    """Our own count of the recorded votes, whatever policy made of them."""
    item, needs = scene.item, result.decision.requirements
    if item is None:
        return not needs
    same = scene.call.doubts or (preview, scene.precedent.done_before) == (item.preview, item.repeats)
    today = item.model_copy(update={"requirements": quorum.tighten(item.requirements, needs)})
    return (
        bool(same) and item.state == "approved" and item.args == scene.call.args and not quorum.unmet(today)
    )


def _deny(tx: RunTransaction, scene: Scene, result: Review) -> None:
    record_decision(tx, scene, result)
    denied = result.decision.verdict == "deny"
    outcomes.refuse(tx, tx.call(scene.call.id), _denial(result.decision) if denied else _NEEDS_NEW_APPROVAL)


def _denial(decision: Decision) -> Failure:
    coded = [classify(reason.code) for reason in decision.reasons] or [(Code.NOT_AUTHORIZED, None)]
    code, own_code = next((each for each in coded if each[0] is Code.NOT_AUTHORIZED), coded[0])
    message = " ".join(reason.message for reason in decision.reasons) or "Policy does not allow this call."
    return Failure(code=code, reason=own_code, message=clip(message, 4000))


def _ask(tx: RunTransaction, scene: Scene, result: Review, preview: Json) -> Next | None:
    call = tx.call(scene.call.id)
    if rival := dispatch.rival_for_key(tx, call, result.facts):
        return dispatch.yield_to(tx, call, rival)
    record_decision(tx, scene, result)
    before = scene.item
    item = approvals.ask(tx, call, result.decision.requirements, preview, scene.precedent)
    if item.state == "open":
        return pauses.wait_for_approval(tx, item)
    if item == before:
        raise PolicyFault("Policy asks for approval although every requirement is met.", transient=False)
    return None


async def _ask_ahead(rt: Runtime, scene: Scene) -> None:
    """Open the approvals of the turn's later calls now, so that people see them together."""
    if scene.item is not None or not scene.call.ordered:
        return

    def later(tx: RunTransaction) -> list[Scene]:
        found, seen = [], {scene.call.fingerprint}
        for call in tx.calls_of(scene.call.thread, scene.call.turn):
            if call.number > scene.call.number and call.ordered and call.fingerprint not in seen:
                seen.add(call.fingerprint)
                found.append(survey(rt, tx, call))
        return [s for s in found if s.step is Step.SEND and s.due and not (s.item or s.precedent.answer)]

    others = await rt.db.look(scene.run.id, later)
    for ahead in [scene, *others] if others else []:  # this call first, as the inbox lists the oldest first
        # Whatever goes wrong here is met again, and dealt with, when that call's own time comes.
        with suppress(InvalidArguments, NoFacts, PolicyFault):
            await _ask_early(rt, ahead)


async def _ask_early(rt: Runtime, scene: Scene) -> None:
    if scene.tool is None or scene.forgotten:
        return
    facts = await gather_facts(rt, scene, scene.tool)
    result = await review(rt, scene, scene.tool, facts)
    if result.decision.verdict != "needs_approval":
        return
    preview = await preview_of(rt, scene, scene.tool, facts)

    def ask(tx: RunTransaction, call: Call) -> None:
        if not dispatch.rival_for_key(tx, call, facts):
            record_decision(tx, scene, result)
            approvals.ask(tx, call, result.decision.requirements, preview, scene.precedent)

    await _commit(rt, scene, ask)


def _without_facts(tx: RunTransaction, call: Call, tool: Tool, error: NoFacts) -> None:
    failure = error.failure
    call.hook_failures += 1
    audit_call(tx, call, "hook_failed", code=failure.code)
    if failure.retryable and call.hook_failures < tool.contract.max_attempts:
        call.retry_at = tx.now + max(error.retry_after, lifecycle.jittered(0.5, 30, call.hook_failures))
    else:
        outcomes.refuse(tx, call, failure.model_copy(update={"retryable": failure.code in TRANSIENT}))


def _without_policy(tx: RunTransaction, call: Call, fault: PolicyFault) -> Next:
    kind = "outage" if fault.transient else "stuck"
    if (waiting := tx.run.waiting.get(call.id)) is None or waiting.kind != kind:
        log.error("policy_fault", extra={"run_id": call.run_id, "call_id": call.id})
        audit_call(tx, call, "policy_fault", transient=fault.transient)
    if fault.transient:
        return pauses.wait(
            tx, call.id, "outage", f"Policy fault: OPA is unreachable for {call.tool}", poll=10
        )
    return pauses.stuck(tx, call, "policy", f"Policy fault on {call.tool}", clip(str(fault), 2000), poll=60)


async def _commit(rt: Runtime, scene: Scene, change: Change) -> Next | None:
    """Make a change, unless the scene on which it was decided is out of date."""

    def attempt(tx: RunTransaction) -> Next | None:
        if not scene.still_holds(tx):
            return None
        call = tx.call(scene.call.id)
        return change(tx, call) or (pauses.done(tx) if call.ended else None)

    return await rt.db.change(scene.run.id, attempt)
