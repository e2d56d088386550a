"""The events of the audit trail, by what they are about. An event's fields are the facts that it stores.

A fact that is None is left out. Two names are special: `actor`, which is the runtime where an event has none,
and `detail`, which is stored apart because it may hold personal data, and which `erase` removes.
Stored chains are signed, so neither an event's stored name nor its fields' names can change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar, dataclass_transform

from counterfoil.core.values import JsonObject

Actor = JsonObject | str  # a person's id, roles and `via`; or the name of what acted, such as `temporal`


class Event:
    stored_as: ClassVar[str]


class RunEvent(Event):
    """Goes in a run's chain."""


class CallEvent(Event):
    """Goes in a run's chain, with the call's id, tool, contract and policy revision."""


class ItemEvent(Event):
    """Goes in a run's chain, with the item's id, kind, revision and digest, and its call if it has one."""


class DeploymentEvent(Event):
    """Goes in the deployment's chain, which is never erased."""


E = TypeVar("E", bound=Event)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def event(stored_as: str) -> Callable[[type[E]], type[E]]:
    """Make a class a frozen dataclass of keyword fields, whose records have this name."""

    def define(kind: type[E]) -> type[E]:
        kind.stored_as = stored_as
        return dataclass(frozen=True, kw_only=True, eq=False)(kind)

    return define
