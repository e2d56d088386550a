"""Usage at any past moment, rebuilt from the ledger for windows that the old rules did not read."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from counterfoil.core.calls import Call
from counterfoil.core.marks import party_key
from counterfoil.core.values import plain
from counterfoil.policies.input import WINDOW_SECONDS, PolicyInput, Window
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.writes import all_writes

# The tool's ledger name; tool, principal or party; which one; and the tenant, or None for all of them.
Scope = tuple[str | None, str, str | None, str | None]

_MILLIONTHS = 1_000_000  # amounts are summed as integers, as differences of large float sums would drift


@dataclass(frozen=True, slots=True)
class _Reservation:
    began: float
    renewed: float  # a window runs from the last send
    freed: float
    amount: int

    def ends(self, window: Window) -> float:
        return min(self.freed, self.renewed + WINDOW_SECONDS[window])


class _Steps:
    """The count and the sum of the events up to any time."""

    def __init__(self, events: list[tuple[float, int]]) -> None:
        events.sort()
        self._times = [time for time, _ in events]
        self._sums = [0, *accumulate(amount for _, amount in events)]

    def until(self, time: float) -> tuple[int, int]:
        count = bisect_right(self._times, time)
        return count, self._sums[count]


class PastUsage:
    def __init__(self, tx: RunTransaction) -> None:
        self._tx = tx  # only for its salt
        self._by_scope: defaultdict[Scope, list[_Reservation]] = defaultdict(list)
        self._by_call: dict[str, tuple[_Reservation, str | None]] = {}
        self._steps: dict[tuple[Scope, Window], tuple[_Steps, _Steps]] = {}
        for call in all_writes(tx):
            if call.attempts:
                self._add(call)

    def _add(self, call: Call) -> None:
        began = round(call.attempts[0].started, 3)  # as the audit trail rounds its times
        freed = (
            float("inf")
            if call.reserved_at
            else call.reversed_at or call.settled_at or call.ended_at or began
        )
        amount = round(abs(call.amount or 0) * _MILLIONTHS)
        reservation = _Reservation(began, max(call.reserved_at or began, began), max(freed, began), amount)
        self._by_call[call.id] = reservation, call.party
        for scope, who in (("tool", None), ("principal", call.person), ("party", call.party)):
            if scope == "tool" or who is not None:
                for tenant in (None, call.tenant):
                    self._by_scope[call.ledger_name, scope, who, tenant].append(reservation)

    def fill(self, input: PolicyInput, at: float, windows: Collection[Window]) -> None:
        """Add the windows that the input lacks. Those that it has are what policy really saw."""
        name = input["tool"]["renamed_from"] or input["tool"]["name"]
        scopes = {"tool": None, "principal": input["principal"]["id"].casefold()}
        if input["party"] is not None:
            scopes["party"] = party_key(input["party"], self._tx.identity.salt)
        own, own_party = self._by_call.get(input["call"]["id"], (None, None))
        usage: Any = input["usage"]
        tenant = input["principal"]["tenant"]
        for scope, who in scopes.items():
            tenants = [None] if scope == "tool" or not tenant else [tenant, ""]  # as the gate counts them
            tallies = usage.setdefault(scope, {})
            for window in (window for window in windows if window not in tallies):
                held = [self._held((name, scope, who, each), window, at) for each in tenants]
                count, amount = map(sum, zip(*held, strict=True))
                if own and own.began <= at < own.ends(window) and (scope != "party" or who == own_party):
                    count, amount = count - 1, amount - own.amount
                tallies[window] = {"calls": count, "amount": plain(amount / _MILLIONTHS)}

    def _held(self, scope: Scope, window: Window, at: float) -> tuple[int, int]:
        if (scope, window) not in self._steps:
            held = self._by_scope.get(scope, [])
            self._steps[scope, window] = (
                _Steps([(each.began, each.amount) for each in held]),
                _Steps([(each.ends(window), each.amount) for each in held]),
            )
        (begun, added), (ended, freed) = (steps.until(at) for steps in self._steps[scope, window])
        return begun - ended, added - freed
