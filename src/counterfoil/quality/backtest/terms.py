"""Today's currencies and ledgers, applied to calls that were made before their tools had them.

Without this, a cap that goes by currency or by ledger could not be tried on the past.
"""

from contextlib import suppress
from decimal import Decimal

from counterfoil.app import App
from counterfoil.core.calls import Call
from counterfoil.core.money import Denomination, Money
from counterfoil.core.values import JsonObject
from counterfoil.policies.input import PolicyInput


def _lasting_name(contract: JsonObject) -> str:
    return str(contract["renamed_from"] or contract["name"])


class Terms:
    def __init__(self, app: App) -> None:
        self._today = {tool.contract.ledger_name: tool.contract for tool in app.tools.values()}

    def apply_to(self, input: PolicyInput) -> None:
        """Give a recorded input the currency and the ledger that its tool has gained since.

        The usage that policy saw then was counted in another way, so it is dropped, to be rebuilt.
        """
        then = input["tool"]
        if (today := self._today.get(_lasting_name(then))) is None:
            return
        if today.denomination and not then.get("currency") and today.amount == then["amount"]:
            with suppress(ValueError):
                known = {**input["args"], "resource": input["resource"]}
                input["currency"] = today.denomination.currency_in(known)
                # `currency` stays out of the old contract, whose bare thresholds held for every currency.
                unit = {name: today.facts[name] for name in ("minor_units", "exponents")}
                input["tool"], input["usage"] = then | unit, {}
        if today.ledger != then.get("ledger"):
            input["tool"], input["usage"] = input["tool"] | {"ledger": today.ledger}, {}

    def of_input(self, input: PolicyInput) -> tuple[str, Denomination | None]:
        """The ledger of a recorded call, and the unit of its amount."""
        tool = input["tool"]
        today = self._today.get(_lasting_name(tool))
        unit = Denomination(
            amount=tool["amount"] or "",
            minor_units=tool.get("minor_units", False),
            exponents=tool.get("exponents") or {},
        )
        return today.shared_ledger if today else tool.get("ledger") or _lasting_name(tool), unit

    def ledger_of(self, call: Call) -> str:
        today = self._today.get(call.ledger_name or "")
        return today.shared_ledger if today else call.ledger or ""

    def money_of(self, call: Call) -> Money:
        today = self._today.get(call.ledger_name or "")
        gained = today.denomination if today and not call.denomination else None
        return (gained and gained.money_in(call.args)) or call.money or Money(Decimal(0))
