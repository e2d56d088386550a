"""Marking the fields of a result or an input whose content comes from outsiders."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from counterfoil.core.values import Json

T = TypeVar("T")


class _Mark:
    def __repr__(self) -> str:
        return "Untrusted"


_MARK = _Mark()
WHOLE = "*"  # in place of a field's name: all of the value

Untrusted = Annotated[T, _MARK]
"""Marks a field that an outsider wrote: `body: Untrusted[str]`. Nothing in it grounds an argument."""


def marked_in_type(kind: Any) -> frozenset[str]:
    """The names of the fields marked `Untrusted` at any depth of a type, or `WHOLE`."""
    return frozenset(_marked(kind, WHOLE, set()))


def marked_in_value(value: object) -> frozenset[str]:
    """The same, for the classes of the records that a value holds, whatever its function declares."""
    classes: set[type] = set()
    waiting, seen = [value], set[int]()
    while waiting:
        each = waiting.pop()
        if type(each) in (str, int, float) or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict):
            waiting += each.values()
        elif isinstance(each, list | tuple | set | frozenset):
            waiting += each
        elif isinstance(each, BaseModel) or (dataclasses.is_dataclass(each) and not isinstance(each, type)):
            classes.add(type(each))
            waiting += _values_of(each)
    return frozenset().union(*map(_marked_in_class, classes))


def _values_of(record: Any) -> list[object]:
    if isinstance(record, BaseModel):
        return [value for _, value in record]
    return [getattr(record, field.name, None) for field in dataclasses.fields(record)]


_marked_in_class = lru_cache(maxsize=1024)(marked_in_type)


def _marked(kind: Any, name: str, seen: set[Any]) -> Iterator[str]:
    if get_origin(kind) is Annotated and _MARK in kind.__metadata__:
        yield name
    for part in get_args(kind):
        yield from _marked(part, name, seen)
    kind = get_origin(kind) or kind  # the class of `Page[Mail]`
    if type(kind).__name__ == "TypeAliasType" and (kind, name) not in seen:  # `type Body = Untrusted[str]`
        seen.add((kind, name))
        yield from _marked(kind.__value__, name, seen)
    elif isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        for field, annotation in _fields(kind):
            yield from _marked(annotation, field, seen)


def _fields(kind: type) -> Iterator[tuple[str, Any]]:
    """Each field's name in JSON, and its type."""
    if issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            key = WHOLE if kind.__pydantic_root_model__ else field.serialization_alias or name
            yield key, field.rebuild_annotation()
        for name, computed in kind.model_computed_fields.items():
            yield computed.alias or name, computed.return_type
            with suppress(NameError):
                getter = getattr(computed.wrapped_property, "fget", None)
                yield (
                    computed.alias or name,
                    getter and get_type_hints(getter, include_extras=True).get("return"),
                )
    elif dataclasses.is_dataclass(kind) or is_typeddict(kind):
        try:
            yield from get_type_hints(kind, include_extras=True).items()
        except NameError:  # it names a type that only type checkers import, so its text is all that we have
            yield from (
                (name, Annotated[Any, _MARK])
                for name, text in kind.__annotations__.items()
                if "Untrusted" in str(text)
            )


def parts(value: Json, marked: Collection[str], name: str = "") -> Iterator[tuple[str, Json, bool]]:
    """Each string and number in a JSON value, with the name of its field and whether it is untrusted."""
    waiting = [(name, value, WHOLE in marked)]
    while waiting:
        name, value, untrusted = waiting.pop()
        if isinstance(value, dict):
            waiting += [(key, item, untrusted or key in marked) for key, item in reversed(value.items())]
        elif isinstance(value, list):
            waiting += [(name, item, untrusted) for item in reversed(value)]
        elif not (value is None or isinstance(value, bool)):
            yield name, value, untrusted


def keys_in(value: Json) -> Iterator[str]:
    """Each key of the objects in a JSON value, at any depth."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield from value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
