"""Usage at any past moment, rebuilt from the ledger for windows that the old rules did not read."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate
from typing import Any

from counterfoil.core import money
from counterfoil.core.calls import Call
from counterfoil.core.marks import party_key
from counterfoil.gate.amounts import as_seen
from counterfoil.policies.input import WINDOW_SECONDS, PolicyInput, Window
from counterfoil.quality.backtest.terms import Terms
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.writes import all_writes

Scope = tuple[str, str, str | None]  # a ledger's name; tool, tenant, principal or party; which one
Part = tuple[str, str]  # a tenant and a currency


@dataclass(frozen=True, slots=True)
class _Reservation:
    began: float
    renewed: float  # a window runs from the last send
    freed: float
    amount: Decimal  # its size, in whole units
    currency: str
    party: str | None

    def ends(self, window: Window) -> float:
        return min(self.freed, self.renewed + WINDOW_SECONDS[window])


class _Steps:
    """The count and the sum of the events up to any time."""

    def __init__(self, events: list[tuple[float, Decimal]]) -> None:
        events.sort()
        self._times = [time for time, _ in events]
        self._sums = list(accumulate((amount for _, amount in events), money.EXACT.add, initial=Decimal(0)))

    def until(self, time: float) -> tuple[int, Decimal]:
        count = bisect_right(self._times, time)
        return count, self._sums[count]


class PastUsage:
    def __init__(self, tx: RunTransaction, terms: Terms) -> None:
        self._salt, self._terms = tx.identity.salt, terms
        self._by_scope: defaultdict[Scope, dict[Part, list[_Reservation]]] = defaultdict(dict)
        self._by_call: dict[str, _Reservation] = {}
        self._steps: dict[tuple[Scope, Part, Window], tuple[_Steps, _Steps]] = {}
        for call in all_writes(tx):
            if call.attempts:
                self._add(call)

    def _add(self, call: Call) -> None:
        began = round(call.attempts[0].started, 3)  # as the audit trail rounds its times
        ended = call.reversed_at or call.settled_at or call.ended_at or began
        freed = float("inf") if call.reserved_at else ended
        moved = self._terms.money_of(call)
        self._by_call[call.id] = reservation = _Reservation(
            began=began,
            renewed=max(call.reserved_at or began, began),
            freed=max(freed, began),
            amount=money.size(moved.amount),
            currency=moved.currency or money.NO_CURRENCY,
            party=call.party,
        )
        ledger, part = self._terms.ledger_of(call), (call.tenant, reservation.currency)
        for scope, who in (("tool", None), ("principal", call.person), ("party", call.party)):
            if scope == "tool" or who is not None:
                self._by_scope[ledger, scope, who].setdefault(part, []).append(reservation)

    def fill(self, input: PolicyInput, at: float, windows: Collection[Window]) -> None:
        """Add the windows that the input lacks. Those that it has are what policy really saw."""
        ledger, denomination = self._terms.of_input(input)
        scopes: dict[str, Scope] = {
            "tool": (ledger, "tool", None),
            "tenant": (ledger, "tool", None),
            "principal": (ledger, "principal", input["principal"]["id"].casefold()),
        }
        if input["party"] is not None:
            scopes["party"] = ledger, "party", party_key(input["party"], self._salt)
        own = self._by_call.get(input["call"]["id"])
        usage: Any = input["usage"]
        for name, scope in scopes.items():
            tallies = usage.setdefault(name, {})
            tenant = None if name == "tool" else input["principal"]["tenant"]
            for window in (window for window in windows if window not in tallies):
                count, amounts = self._held(scope, tenant, window, at)
                if own and own.began <= at < own.ends(window) and (name != "party" or scope[2] == own.party):
                    count -= 1
                    money.add_to(amounts, own.currency, own.amount.copy_negate())
                tallies[window] = as_seen(count, amounts, input["currency"], denomination)

    def _held(
        self, scope: Scope, tenant: str | None, window: Window, at: float
    ) -> tuple[int, dict[str, Decimal]]:
        count = 0
        amounts: dict[str, Decimal] = {}
        for part, held in self._by_scope.get(scope, {}).items():
            if tenant and part[0] not in (tenant, ""):
                continue
            if (scope, part, window) not in self._steps:
                self._steps[scope, part, window] = (
                    _Steps([(each.began, each.amount) for each in held]),
                    _Steps([(each.ends(window), each.amount) for each in held]),
                )
            (begun, added), (ended, freed) = (steps.until(at) for steps in self._steps[scope, part, window])
            count += begun - ended
            money.add_to(amounts, part[1], money.EXACT.subtract(added, freed))
        return count, amounts
