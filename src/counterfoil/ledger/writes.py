"""The runtime's own list of a run's writes, as a model is told of it."""

from collections.abc import Iterable

from pydantic import BaseModel

from counterfoil.core.calls import Call, State
from counterfoil.core.values import JsonObject, clip, compact


class Total(BaseModel):
    calls: int = 0
    amount: float | None = None


Totals = dict[str, dict[str, Total]]  # by tool, then by standing


def standing(call: Call) -> str:
    return "repeated_no_effect" if call.echo_of and call.state is State.SUCCEEDED else call.state.value


def entry(call: Call, size: int) -> JsonObject:
    """Arguments over `size` bytes are cut."""
    args = compact(call.args)
    shown = call.args if len(args.encode()) <= size else f"{clip(args, size)}... (cut)"
    code = {"code": call.failure.code.value} if call.failure else {}
    return {"call_id": call.id, "tool": call.tool, "args": shown, "status": standing(call), **code}


def fitting(found: Iterable[Call], size: int) -> tuple[list[JsonObject], Call | None]:
    """As many entries as fit in `size` bytes, and the first write that did not."""
    entries: list[JsonObject] = []
    room = size
    for call in found:
        made = entry(call, size // 2)
        room -= len(compact(made).encode()) + 1
        if room < 0 and entries:
            return entries, call
        entries.append(made)
    return entries, None


def add_up(found: Iterable[Call], totals: Totals) -> Totals:
    for call in found:
        total = totals.setdefault(call.tool, {}).setdefault(standing(call), Total())
        total.calls += 1
        if call.amount is not None:
            total.amount = round((total.amount or 0) + call.amount, 6)
    return totals
