"""A step's answer as its workflow receives it, and as the history keeps it."""

from counterfoil.core import wire
from counterfoil.core.calls import Call
from counterfoil.core.steps import CallStep, Delegate, Ended, Proposed, TurnStep, Wait


def for_workflow(step: CallStep | TurnStep) -> wire.Next:
    answer: wire.Next = {"mark": step.mark} if step.mark else {}
    match step:
        case Wait():
            answer["wait"] = _wait(step)
        case Delegate():
            answer["child"] = step.thread
        case Proposed():
            answer["calls"] = list(map(_call, step.calls))
            if step.then:
                answer["wait"] = _wait(step.then)
        case Ended():
            answer["end"] = {"status": step.status, "code": step.code, "summary": step.summary}
    return answer


def _wait(wait: Wait) -> wire.Wait:
    told: wire.Wait = {"kind": wait.kind, "why": wait.why, "seconds": wait.seconds, "parked": wait.parked}
    if wait.item:
        told["item"] = wait.item
    if wait.until is not None:
        told["until"] = wait.until
    return told


def _call(call: Call) -> wire.Proposed:
    kind = "dry run" if call.dry_run else call.side_effect or "gateway"
    return {"id": call.id, "tool": call.tool, "summary": f"{kind} call", "ordered": call.ordered}
