"""JSON values in one normal form, so that equal values compare, digest and reach policy alike."""

import hmac
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

Json = Any
JsonObject = dict[str, Any]

_DEEPEST = 128  # pydantic writes records that nest 200 deep, and then cannot read them

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode
compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def plain(value: object, depth: int = 0) -> Json:
    """Turn a value into JSON types. Whole numbers become integers, as OPA misjudges `5000.0`.

    Raises ValueError for what JSON cannot hold.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float | Decimal):
        return _number(value)
    if isinstance(value, BaseModel):
        return plain(value.model_dump(by_alias=True, warnings=False), depth)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name), depth + 1) for field in fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=_canonical)
    return plain(to_jsonable_python(value), depth)


def _number(value: float | Decimal) -> int | float | str:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    if value == int(value):
        return int(value)
    if isinstance(value, Decimal) and Decimal(repr(float(value))) != value:
        return str(value)  # a float would round it
    return float(value)


def canonical(value: Json) -> bytes:
    return _canonical(value).encode()


def digest(value: Json, key: str = "") -> str:
    """A 128-bit digest of a JSON value. With a key, it cannot be guessed from likely values."""
    return hmac.new(key.encode(), canonical(value), "sha256").hexdigest()[:32]


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"The key {key!a} is given twice")
        self.key = key


def without_repeats(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    """An `object_pairs_hook`. Without one, the last value of a repeated key wins in silence."""
    found: JsonObject = {}
    for key, value in pairs:
        if key in found:
            raise RepeatedKey(key)
        found[key] = value
    return found


def storable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def size_of(*texts: str) -> int:
    """In bytes of UTF-8."""
    return sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clip(text: str, size: int) -> str:
    """At most `size` bytes of the text, cut between characters."""
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def visible(text: str) -> str:
    """Spell out control and direction characters, so that text cannot act on a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
