"""The runtime's own list of a run's writes, as a model is told of it."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel
from sqlalchemy import bindparam, or_, select

from counterfoil.core.calls import Call, State
from counterfoil.core.values import JsonObject, clip, compact
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import audit, calls

_AT_ONCE = 200
_BETWEEN = (
    select(calls.c.data)
    .where(calls.c.run_id == bindparam("run"), calls.c.writes)
    .where(calls.c.number > bindparam("after"), calls.c.number <= bindparam("last"))
    .limit(_AT_ONCE)
)
_OLDEST_FIRST, _NEWEST_FIRST = _BETWEEN.order_by(calls.c.number), _BETWEEN.order_by(calls.c.number.desc())
_AMENDMENT = (
    select(audit.c.position)
    .where(audit.c.chain == bindparam("run"), audit.c.position > bindparam("after"))
    .where(or_(audit.c.event == "call_reversed", audit.c.body.contains('"late":true')))
    .limit(1)
)


class Total(BaseModel):
    calls: int = 0
    amount: float | None = None


Totals = dict[str, dict[str, Total]]  # by tool, then by standing


def between(
    tx: RunTransaction, after: int, last: int, *, of: str = "", newest: bool = False
) -> Iterator[Call]:
    """The writes with call numbers in that range, of this run or the one named. They are for reading only."""
    statement = _NEWEST_FIRST if newest else _OLDEST_FIRST
    while rows := tx.execute(statement, run=of or tx.run.id, after=after, last=last).scalars().all():
        for call in map(Call.model_validate_json, rows):
            after, last = (after, call.number - 1) if newest else (call.number, last)
            yield call


def standing(call: Call) -> str:
    if call.reversed_at:
        return "reversed"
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


def amended_since(tx: RunTransaction, position: int) -> bool:
    """Whether a write that had ended has since been reversed, or found to have taken effect."""
    return tx.scalar(_AMENDMENT, run=tx.run.id, after=position) is not None
