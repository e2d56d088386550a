"""What a call moves, as clients are shown it."""

from decimal import Decimal

from pydantic import BaseModel

from counterfoil.core.calls import Call
from counterfoil.core.money import Denomination, Money
from counterfoil.core.values import Json, JsonObject


class MoneyView(BaseModel):
    amount: Decimal  # in whole units, such as euros
    currency: str
    text: str  # as in "€500.00"
    field: str  # the argument that holds it, or "resource.FIELD"


def money_view(denomination: Denomination | None, args: JsonObject, loaded: Json) -> MoneyView | None:
    """`loaded` has what the contract names in the resource, by path, as an item's preview does."""
    if denomination is None:
        return None
    known = dict(args)
    paths = [path for path in (denomination.amount, denomination.field or "") if path.startswith("resource.")]
    if paths and isinstance(loaded, dict):
        known["resource"] = {}
        for path in paths:
            *parents, name = path.split(".")
            place = known
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = loaded.get(path)
    return _view(denomination, denomination.money_in(known))


def money_of(call: Call, args: JsonObject | None = None) -> MoneyView | None:
    """What the call moves or, with other `args`, would have. None unless its tool has a currency."""
    if (named := call.denomination) is None:
        return None
    if not call.args:  # they are erased
        return _view(named, call.money)
    return money_view(named, args or call.args, {named.amount: call.amount, named.field: call.currency})


def _view(denomination: Denomination, money: Money | None) -> MoneyView | None:
    if not (money and money.currency):
        return None
    return MoneyView(amount=money.amount, currency=money.currency, text=str(money), field=denomination.amount)
