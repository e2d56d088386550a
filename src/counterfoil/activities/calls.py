"""The tool activity: takes a call through the lifecycle's steps until it ends or has to wait."""

from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.service import RPCError

from counterfoil.activities import builtins, gate, pauses, reconciliation
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene, survey
from counterfoil.core.calls import Call, run_of
from counterfoil.core.failures import TRANSIENT, Code, Failure
from counterfoil.core.lifecycle import NO_REPLY, Outcome, Step
from counterfoil.core.wire import Next
from counterfoil.ledger import outcomes, restores, runs
from counterfoil.ledger.inbox import open_item
from counterfoil.ledger.status import conclude
from counterfoil.store.run_transaction import NoSuchRun, RunTransaction

_STOPPED = Failure(
    code=Code.NOT_AUTHORIZED, reason="stopped", message="The run stopped before it was retried."
)
_PROMPT = 1.0  # seconds
_RPC_TIMEOUT = timedelta(seconds=2)
_OUTSIDE = {Step.SEND: gate.send, Step.LOOK_UP: reconciliation.look_up}  # steps that leave the database


async def advance(rt: Runtime, call_id: str, mark: str | None) -> Next:
    """`mark` is the workflow's. The sweeper, which settles the calls of stopped runs, has none."""

    def read(tx: RunTransaction) -> Scene | Next | None:
        if mark and not tx.has_seen(mark):
            return None
        call = tx.get(Call, call_id)
        if call is None or call.ended or (mark and tx.run.ended_at) or _out_of_order(tx, call):
            return pauses.done(tx)
        return survey(rt, tx, call)

    def attend(tx: RunTransaction) -> Next | None:
        scene = read(tx)
        if scene is None:
            return _mismatch(tx, mark or "")
        return _attend(tx, scene) if isinstance(scene, Scene) else scene

    try:
        while True:
            scene = await rt.db.glance(lambda tx: read(tx.open(run_of(call_id))))
            if isinstance(scene, dict):
                return scene
            if scene and mark and await _cancelled_in_temporal(scene):
                await rt.db.change(scene.run.id, lambda tx: runs.cancel(tx, None))
                continue
            if scene and scene.due and scene.step in _OUTSIDE:
                answer = await _OUTSIDE[scene.step](rt, scene)
            else:
                answer = await rt.db.change(run_of(call_id), attend)
            if answer is not None:
                return answer
    except NoSuchRun:
        return {}  # the turn activity, which holds the ticket, says what is wrong


async def _cancelled_in_temporal(scene: Scene) -> bool:
    """A write that has waited may be sent for before its workflow has acted on a cancel.

    Its activity may have been queued through an outage, and a workflow hears a wake before a cancel.
    """
    waited = scene.situation.now - scene.call.proposed_at > _PROMPT
    if waited and scene.call.writes and scene.step is Step.SEND and scene.due:
        with suppress(RPCError):  # an outage of Temporal must not fail the step
            found = (
                await activity.client().get_workflow_handle(scene.run.id).describe(rpc_timeout=_RPC_TIMEOUT)
            )
            return found.raw_description.workflow_extended_info.cancel_requested
    return False


def _mismatch(tx: RunTransaction, mark: str) -> Next:
    if not mark.startswith(tx.identity.id):
        return {}
    restores.notice_mismatch(tx)
    return pauses.done(tx)


def _out_of_order(tx: RunTransaction, call: Call) -> bool:
    """The workflow keeps the order. This keeps it for whoever else can schedule an activity."""
    if call.id.endswith(".1") or not call.ordered or call.attempts:
        return False
    return tx.has_open_call_before(call)


def _attend(tx: RunTransaction, scene: Scene) -> Next | None:
    call = scene.call
    attempts = f"attempt {len(call.attempts)}"
    match scene.step:
        case _ if scene.obstacle:
            return pauses.wait_at(tx, call.id, scene.obstacle)
        case Step.SEND if not scene.due:
            cause = call.attempts[-1].code if call.attempts else "a failed hook"
            why = f"{call.tool} waits to make attempt {len(call.attempts) + 1}, after {cause}"
            return pauses.wait(tx, call.id, "backoff", why, until=scene.at)
        case Step.LOOK_UP if not scene.due:
            why = f"The outcome of {call.tool} ({attempts}) is unknown; its reconciler will be asked again"
            return pauses.wait(tx, call.id, "reconcile", why, until=scene.at)
        case Step.WATCH:
            return pauses.wait(tx, call.id, "attempt", f"{call.tool} may still be running {attempts}", poll=2)
        case Step.RESUME:
            return builtins.resume(tx, call, scene.result_bytes)
        case Step.ASK_PERSON:
            return _ask_person(tx, call)
        case Step.GIVE_UP:
            lost = Outcome("unknown" if call.writes else "none", NO_REPLY, exited=False)
            outcomes.record(tx, call, call.attempts[-1], lost, scene.result_bytes)
        case Step.RUN_OUT:
            assert call.plan and call.failure
            if call.plan.on_exhausted == "park":
                return pauses.stuck(
                    tx, call, "attempts", f"{call.tool} ran out of attempts ({call.failure.code})"
                )
            outcomes.refuse(
                tx, call, call.failure.model_copy(update={"retryable": call.failure.code in TRANSIENT})
            )
        case Step.STOP:
            outcomes.refuse(tx, call, _STOPPED)
            conclude(tx)
    return None


def _ask_person(tx: RunTransaction, call: Call) -> Next:
    why = f"Nobody knows whether {call.tool} (attempt {len(call.attempts)}) took effect"
    item = next((item for item in tx.open_items(call.id) if item.kind == "uncertain"), None)
    advice = f"{why}. Look for its key in the back end, then resolve it."
    item = item or open_item(
        tx, "uncertain", call, advice, roles=call.plan.resolver_roles if call.plan else ()
    )
    return pauses.wait(tx, call.id, "uncertain", f"{why}; an operator must resolve it", item=item)
