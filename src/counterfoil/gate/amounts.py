"""A call's amount and currency, and the earlier amounts that policy sees beside them."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, cast

from counterfoil.core import limits, money
from counterfoil.core.calls import Call
from counterfoil.core.contract import Contract
from counterfoil.core.ledgers import Ledger
from counterfoil.core.runs import ToolUse
from counterfoil.core.values import Json, JsonObject, field_at, plain
from counterfoil.policies.input import WINDOW_SECONDS, Earlier, Usage, Window
from counterfoil.store import tallies
from counterfoil.store.run_transaction import RunTransaction


def read(contract: Contract, known: JsonObject) -> tuple[Decimal | None, str | None]:
    """The amount and the currency in a call's arguments and resource. Either is None if it is absent.

    Raises ValueError, in words for the proposer, if one is there but could be misread.
    """
    try:
        currency = contract.denomination.currency_in(known) if contract.denomination else None
    except ValueError as error:
        raise ValueError(f"{contract.currency}: {error}.") from None
    try:
        return _amount(contract, field_at(known, contract.amount)), currency
    except ValueError as error:
        raise ValueError(f"{contract.amount}: {error}.") from None


def _amount(contract: Contract, written: Json) -> Decimal | None:
    try:
        amount = money.read_amount(written)
    except ValueError:
        if isinstance(written, str) and not (contract.amount or "").startswith("resource."):
            raise
        return None  # which is over every threshold and every cap
    if money.size(amount) >= limits.AMOUNT:
        raise ValueError("is too large")
    if contract.minor_units and amount != int(amount):
        raise ValueError("counts minor units, such as cents, so it must be a whole number")
    return amount


def usage(
    tx: RunTransaction,
    call: Call,
    ledger: Ledger,
    party_keys: Sequence[str],
    windows: Iterable[Window],
    currency: str | None,
    denomination: money.Denomination | None,
) -> Usage:
    """The ledger's other writes, as `input.usage` gives them to a call in this currency."""
    found = tallies.tally(tx, call, ledger, party_keys, {name: WINDOW_SECONDS[name] for name in windows})
    seen = {
        scope: {name: as_seen(it.calls, it.amounts, currency, denomination) for name, it in each.items()}
        for scope, each in found.items()
    }
    return cast(Usage, seen)


def as_seen(
    calls: int, amounts: Mapping[str, Decimal], currency: str | None, denomination: money.Denomination | None
) -> JsonObject:
    """A tally of whole units by currency, in the currency and the unit of one call."""
    if denomination:
        amounts = {code: money.shifted(it, denomination.places(code)) for code, it in amounts.items()}
    return {"calls": calls, "amount": plain(money.counted_against(amounts, currency))}


def grew(seen: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether any figure of usage is greater than policy saw it."""
    return any(
        Decimal(str(now[scope][window][figure])) > Decimal(str(tally[figure]))
        for scope, windows in seen.items()
        for window, tally in windows.items()
        for figure in ("calls", "amount")
    )


def earlier(tool: str, use: ToolUse, currency: str | None) -> Earlier:
    """A run's earlier calls of one tool, as a call in this currency sees them."""
    amounts = {code: amount for code, amount in use.amounts.items() if code != money.NO_CURRENCY}
    amount = money.counted_against(use.amounts, currency)
    return cast(Earlier, plain(vars(use) | {"tool": tool, "amount": amount, "amounts": amounts}))
