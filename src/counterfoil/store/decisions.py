"""Policy's past decisions, as the audit trail and the ledger hold them."""

from collections.abc import Collection

from pydantic_core import from_json
from sqlalchemy import func, select, tuple_

from counterfoil.core.events.calls import PolicyDecided
from counterfoil.core.values import JsonObject
from counterfoil.store.tables import audit, calls
from counterfoil.store.trail import Stored
from counterfoil.store.transaction import Transaction

_DECIDED = audit.c.event == PolicyDecided.stored_as
_IN_ORDER = (
    select(*audit.c["chain", "position", "body", "detail"])
    .where(_DECIDED)
    .order_by(audit.c.chain, audit.c.position)
)


def count_decisions(tx: Transaction) -> int:
    return int(tx.scalar(select(func.count()).select_from(audit).where(_DECIDED)))


def page(tx: Transaction, after: tuple[str, int], size: int) -> list[Stored]:
    """The decisions after that chain and position."""
    return list(tx.execute(_IN_ORDER.where(tuple_(audit.c.chain, audit.c.position) > after).limit(size)))


def of_run(tx: Transaction, run_id: str) -> list[Stored]:
    return list(tx.execute(_IN_ORDER.where(audit.c.chain == run_id)))


def last_plans(tx: Transaction, call_ids: Collection[str]) -> dict[str, JsonObject]:
    """By call: how its last decision said to retry it. Only the ledger has this, not the trail."""
    rows = tx.execute(select(calls.c.id, calls.c.data).where(calls.c.id.in_(call_ids)))
    return {id: plan for id, data in rows if (plan := from_json(data).get("plan"))}
