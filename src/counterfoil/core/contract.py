"""A tool's contract: the facts from which policy and the lifecycle decide what may happen."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, get_args

from counterfoil.core.errors import ContractError
from counterfoil.core.values import JsonObject, digest, plain

SideEffect = Literal["read", "write", "external", "financial", "destructive"]
Retry = Literal["idempotent", "idempotent_with_key", "reconcile", "never"]
Audit = Literal["full", "metadata"]

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
DRY_RUN = "dry_run"  # the argument that a `.preview` hook adds
_NUMBERS = (int, float, Decimal)


@dataclass(frozen=True)
class Approval:
    """`quorum` people with `role` must approve calls whose amount is over `above`, or all calls."""

    above: float | None = None
    role: str = "approver"
    quorum: int = 1
    expires: timedelta = timedelta(days=7)
    escalate_after: timedelta | None = None
    escalate_to: str | None = None
    remind_every: timedelta | None = timedelta(days=1)

    def __post_init__(self) -> None:
        for problem in self._problems():
            raise ContractError(f"Approval: {problem}")

    def _problems(self) -> Iterator[str]:
        yield from _durations(self, "expires", *_given(self, "escalate_after", "remind_every"))
        if _given(self, "above") and not (type(self.above) in _NUMBERS and math.isfinite(self.above or 0)):
            yield f"above={self.above!r} is not a number. Give it in the unit of the amount argument."
        for field in ("role", *_given(self, "escalate_to")):
            if not (isinstance(role := getattr(self, field), str) and role):
                yield f"{field}={role!r} is not one role's name. To need several, list an Approval for each."
        if type(self.quorum) is not int or self.quorum < 1:
            yield f'quorum={self.quorum!r} is not a count of people. Use 1 or more, or approval="never".'
        if (self.escalate_after is None) != (self.escalate_to is None):
            yield "escalate_after and escalate_to go together. Give both or neither."
        if self.escalate_after and self.escalate_after >= self.expires:
            yield "it would expire before it escalates. Make escalate_after shorter than expires."


@dataclass(frozen=True, kw_only=True)
class Contract:
    name: str
    side_effect: SideEffect
    retry: Retry
    approval: tuple[Approval, ...]
    audit: Audit = "full"
    timeout: timedelta = timedelta(seconds=30)
    max_attempts: int = 5
    late_window: timedelta = timedelta(seconds=60)
    key_lifetime: timedelta = timedelta(hours=24)
    settles_within: timedelta = timedelta(days=7)
    roles: tuple[str, ...] = ()
    amount: str | None = None
    party: str | None = None
    unique_by: tuple[str, ...] = ()
    repeatable: bool = False
    max_concurrency: int | None = None
    untrusted: bool = False
    renamed_from: str | None = None
    hooks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for problem in self._problems():
            raise ContractError(f"Tool {self.name}: {problem}")

    @property
    def writes(self) -> bool:
        return self.side_effect != "read"

    @property
    def settles_late(self) -> bool:
        """Whether a write that its back end has only accepted is pending, and not done."""
        return self.side_effect == "financial" or "settlement" in self.hooks

    @property
    def ledger_name(self) -> str:
        """The name under which business keys, usage and repeats are filed. It outlives a rename."""
        return self.renamed_from or self.name

    @cached_property
    def facts(self) -> JsonObject:
        """The contract as policy and the audit trail see it, with durations in seconds."""
        return _facts(self) | {"approval": [_facts(approval) for approval in self.approval]}

    @cached_property
    def digest(self) -> str:
        return digest(self.facts)

    def _problems(self) -> Iterator[str]:
        if not TOOL_NAME.fullmatch(self.name):
            yield "a name is up to 64 letters, digits, _ or -, and starts with a letter. Pass name=."
        for field, kind in (("side_effect", SideEffect), ("retry", Retry), ("audit", Audit)):
            if (value := getattr(self, field)) not in get_args(kind):
                yield f"{field}={value!r} is unknown. Use one of: {', '.join(get_args(kind))}."
        yield from _durations(self, "timeout", "late_window", "key_lifetime", "settles_within")
        for field in ("max_attempts", *_given(self, "max_concurrency")):
            if type(value := getattr(self, field)) is not int or value < 1:
                yield f"{field}={value!r} allows nothing. Use a whole number, 1 or more."
        if self.amount is None and any(approval.above is not None for approval in self.approval):
            yield 'Approval(above=...) has nothing to compare. Name the argument with amount="...".'
        if self.repeatable and self.unique_by:
            yield "repeatable allows the repeats that unique_by forbids. Keep one of them."
        if self.retry == "never" and "reconcile" in self.hooks:
            yield 'retry="never" would never ask its reconciler. Use retry="reconcile", or drop the hook.'
        if not self.writes:
            for_writes = {
                f'retry="{self.retry}"': self.retry in ("idempotent_with_key", "reconcile"),
                "unique_by": bool(self.unique_by),
                **{f".{hook}": hook in self.hooks for hook in ("reconcile", "preview", "undo", "settlement")},
            }
            for option in (option for option, used in for_writes.items() if used):
                yield f"{option} is for writes, and this is a read. Drop it, or change side_effect."


def _given(owner: object, *names: str) -> list[str]:
    return [name for name in names if getattr(owner, name) is not None]


def _durations(owner: object, *names: str) -> Iterator[str]:
    for name in names:
        value = getattr(owner, name)
        if name == "late_window" and value == timedelta(0):
            continue
        if not isinstance(value, timedelta) or value <= timedelta(0):
            yield f"{name}={value!r} is not a length of time. Use a positive timedelta(...)."


def _facts(owner: Any) -> JsonObject:
    values = {name: getattr(owner, name) for name in owner.__dataclass_fields__ if name != "approval"}
    return {name: plain(v.total_seconds() if isinstance(v, timedelta) else v) for name, v in values.items()}
