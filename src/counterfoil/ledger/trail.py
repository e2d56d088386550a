"""What the audit trail says about people and calls."""

from counterfoil.core.calls import Call
from counterfoil.core.principal import Principal
from counterfoil.core.redaction import mask, quotable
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
    if not call.sensitive:
        return value
    marked: list[Json] = []
    mask([call.args, call.given], call.sensitive, marked.append)
    secrets = quotable(marked)
    return _without_quotes(tx, mask(value, call.sensitive, lambda secret: cover(tx, secret)), secrets)


def _without_quotes(tx: RunTransaction, value: Json, secrets: set[str]) -> Json:
    """An error, a denial or a result may quote a sensitive argument under any name."""
    if isinstance(value, dict):
        return {_without_quotes(tx, k, secrets): _without_quotes(tx, v, secrets) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_quotes(tx, item, secrets) for item in value]
    return cover(tx, value) if any(secret in str(value) for secret in secrets) else value
