"""What runs share: business keys, amounts in rolling windows, and a tool's attempts in flight."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Text, and_, bindparam, case, func, or_, select, true

from counterfoil.core.calls import Call
from counterfoil.store.prepared import Prepared
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import calls, slots, workers
from counterfoil.store.transaction import Transaction

# Two different tenants are apart. Someone with no tenant meets them all.
_TENANT = bindparam("tenant", type_=Text)
MEETS_TENANT = or_(calls.c.tenant == _TENANT, calls.c.tenant == "", _TENANT == "")

_HOLDERS = Prepared(
    select(calls.c.id, calls.c.data).where(
        or_(calls.c.business_key == bindparam("key"), calls.c.business_key == bindparam("other")),
        calls.c.id != bindparam("id"),
        MEETS_TENANT,
    )
)
_SLOTS_TAKEN = Prepared(
    select(func.count())
    .select_from(slots.join(workers, workers.c.id == slots.c.worker))
    .where(slots.c.ledger_name == bindparam("name"), workers.c.up, workers.c.seen > bindparam("since"))
)
_FREE_SLOT = Prepared(slots.delete().where(slots.c.token == bindparam("token")))


def lock(tx: Transaction, ledger_name: str | None) -> None:
    """Keep other calls from the tool's business keys and limits until the commit."""
    tx.lock(f"tool:{ledger_name}")


def key_holder(tx: RunTransaction, call: Call, key: str, other_spelling: str = "") -> Call | None:
    """Another call that holds this business key, if one does; one that has ended, if any has."""
    found = tx.find(Call, _HOLDERS, key=key, other=other_spelling, id=call.id, tenant=tx.run.tenant or "")
    return max(found, key=lambda holder: holder.ended, default=None)


def take_slot(tx: Transaction, ledger_name: str | None, token: str, worker: str) -> None:
    """Count an attempt against its tool's `max_concurrency`, until it is over or its worker is lost."""
    tx.insert(slots, token=token, ledger_name=ledger_name, worker=worker)


def free_slot(tx: Transaction, token: str) -> None:
    tx.rows(_FREE_SLOT, token=token)


def slots_taken(tx: Transaction, ledger_name: str | None, seen_since: float) -> int:
    return int(tx.value(_SLOTS_TAKEN, name=ledger_name, since=seen_since))


def tally(tx: RunTransaction, call: Call, party: str | None, windows: Mapping[str, int]) -> dict[str, Any]:
    """The other reservations of the tool, by scope and window. A negative amount counts by its size."""
    ours = true() if tx.run.tenant is None else calls.c.tenant.in_([tx.run.tenant, ""])
    scopes: dict[str, ColumnElement[bool]] = {
        "tool": true(),
        "principal": ours & (calls.c.person == tx.run.person),
    }
    if party is not None:
        scopes["party"] = ours & (calls.c.party == party)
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
