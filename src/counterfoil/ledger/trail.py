"""What the audit trail says about people and calls."""

from counterfoil.core.calls import Call
from counterfoil.core.principal import Principal
from counterfoil.core.redaction import mask
from counterfoil.core.values import Json, JsonObject, digest
from counterfoil.store.run_transaction import RunTransaction


def actor(who: Principal) -> JsonObject:
    return {"id": who.id, "roles": list(who.roles), "via": who.via}


def cover(tx: RunTransaction, value: Json) -> str:
    """A digest keyed by the run's nonce. Once the run is erased, nobody can test guesses against it."""
    return f"digest:{digest(value, tx.run.nonce)}"


def conceal(tx: RunTransaction, call: Call, value: Json) -> Json:
    """A call's arguments, resource or result, as far as its contract lets the trail hold them."""
    if call.private and value is not None:
        return cover(tx, value)
    return mask(value, call.sensitive, lambda secret: cover(tx, secret))


def audit_call(tx: RunTransaction, call: Call, event: str, **facts: Json) -> None:
    under = {"contract": call.contract, "policy": call.policy}
    tx.audit(event, call=call.id, tool=call.tool, **(under | facts))
