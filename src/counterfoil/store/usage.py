"""What runs share: business keys, amounts in rolling windows, and a tool's attempts in flight."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, case, func, select, true

from counterfoil.core.calls import Call, State
from counterfoil.store.tables import calls
from counterfoil.store.transaction import Transaction

_HOLDER = select(calls.c.state).where(calls.c.business_key == bindparam("key"), calls.c.id != bindparam("id"))
_IN_FLIGHT = select(calls.c.data).where(
    calls.c.ended_at.is_(None), calls.c.state == State.DISPATCHED, calls.c.ledger_name == bindparam("name")
)


def lock(tx: Transaction, ledger_name: str | None) -> None:
    """Keep other calls from the tool's business keys and limits until the commit."""
    tx.lock(f"tool:{ledger_name}")


def holder_state(tx: Transaction, business_key: str, call_id: str) -> State | None:
    """The state of the other call that holds this key, if one does."""
    state = tx.scalar(_HOLDER, key=business_key, id=call_id)
    return None if state is None else State(state)


def in_flight(tx: Transaction, ledger_name: str) -> int:
    sent = map(Call.model_validate_json, tx.execute(_IN_FLIGHT, name=ledger_name).scalars())
    return sum(call.attempts[-1].deadline > tx.now for call in sent)


def tally(
    tx: Transaction, call: Call, person: str, party: str | None, windows: Mapping[str, int]
) -> dict[str, Any]:
    """The other reservations of the tool, by scope and window. A negative amount counts by its size."""
    scopes: dict[str, ColumnElement[bool]] = {"tool": true(), "principal": calls.c.person == person}
    if party is not None:
        scopes["party"] = calls.c.party == party
    cells = [(scope, window) for scope in scopes for window in windows]
    columns: list[ColumnElement[Any]] = []
    for scope, window in cells:
        inside = and_(scopes[scope], calls.c.reserved_at > tx.now - windows[window])
        columns += [
            func.count(case((inside, 1))),
            func.sum(case((inside, func.abs(calls.c.amount)))),
        ]
    statement = select(*columns).where(
        calls.c.ledger_name == call.ledger_name, calls.c.reserved_at > tx.now - max(windows.values())
    )
    if call.reserved_at is not None:
        statement = statement.where(calls.c.id != call.id)
    row = iter(tx.execute(statement).one())
    usage: dict[str, Any] = {scope: {} for scope in scopes}
    for scope, window in cells:
        usage[scope][window] = {"calls": next(row), "amount": round(next(row) or 0, 6)}
    return usage


def grew(seen: Mapping[str, Any], now: Mapping[str, Any], windows: Collection[str]) -> bool:
    cells = [
        (scope, window, figure) for scope in seen for window in windows for figure in ("calls", "amount")
    ]
    return any(now[scope][window][figure] > seen[scope][window][figure] for scope, window, figure in cells)
