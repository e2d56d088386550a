"""Records to and from their stored JSON.

A later release may store fields that this one does not know. They never enter a record, so no view, policy
or model is shown them. They are kept aside, and put back when the record is rewritten.
"""

from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from counterfoil.core.principal import FROM_STORE
from counterfoil.core.values import Json, JsonObject

M = TypeVar("M", bound=BaseModel)


def read(kind: type[M], data: str) -> M:
    """A record that will not be rewritten, without the fields that we do not know."""
    return kind.model_validate_json(data, extra="ignore", context=FROM_STORE)


class UnknownFields:
    """The unknown fields of the records loaded through it.

    They belong to the object that held them, so they follow a vote that moves, and go with a replaced plan.
    """

    def __init__(self) -> None:
        self._of: dict[int, tuple[BaseModel, JsonObject]] = {}  # holds the object, so its id is not reused

    def load(self, kind: type[M], data: str) -> M:
        try:
            return kind.model_validate_json(data, extra="forbid")  # nearly always, and at no extra cost
        except (ValidationError, TypeError):  # the second is from a model with its own `__init__`
            record = read(kind, data)
        for part, stored in _parts(record, from_json(data)):
            if unknown := {name: stored[name] for name in stored if name not in type(part).model_fields}:
                self._of[id(part)] = part, unknown
        return record

    def dump(self, record: BaseModel) -> str:
        data = record.model_dump_json(exclude_defaults=True, round_trip=True)
        if not self._of:
            return data
        whole = from_json(data)
        for part, stored in _parts(record, whole):
            if id(part) in self._of:
                stored.update(self._of[id(part)][1])
        return to_json(whole).decode()

    def forget(self) -> None:
        self._of.clear()


def _parts(value: object, stored: Json) -> Iterator[tuple[BaseModel, JsonObject]]:
    """Each model within a value, beside its JSON. One that was left out as a default gets an empty object."""
    if isinstance(value, BaseModel) and isinstance(stored, dict):
        yield value, stored
        for name, field in vars(value).items():
            if isinstance(field, BaseModel):
                stored.setdefault(name, {})
            yield from _parts(field, stored.get(name))
    elif isinstance(value, dict) and isinstance(stored, dict):
        for name, item in value.items():
            yield from _parts(item, stored.get(name))
    elif isinstance(value, list | tuple) and isinstance(stored, list):
        for item, its in zip(value, stored, strict=False):
            yield from _parts(item, its)
