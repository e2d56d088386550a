"""Flat arguments, written into an HTTP request so that each stays the value that it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from counterfoil.core.values import Json, JsonObject, compact
from counterfoil.imports.contract_file import Place, Route
from counterfoil.imports.openapi import FORM
from counterfoil.imports.references import as_text
from counterfoil.tools.arguments import InvalidArguments

_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass
class Encoded:
    path: str = ""
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    body: bytes | None = None


def encode(route: Route, args: JsonObject, *, slashes: bool = False) -> Encoded:
    """Raises InvalidArguments for a value that would be read as something else."""
    request = Encoded()
    is_form = (route.media or "").startswith(FORM)
    segments: dict[str, str] = {}
    form: list[tuple[str, str]] = []
    document: Json = {}
    for argument, value in args.items():
        place = route.places[argument]
        if place.to == "path":
            segments[place.name] = _segment(argument, place, value, slashes)
        elif place.to in ("field", "body") and not is_form:
            document = value if place.to == "body" else document | {place.name: value}
        elif place.to == "field":
            form += _pairs(place, value)
        elif place.to == "body":
            if not isinstance(value, dict):
                raise InvalidArguments(f"{argument}: must be an object.")
            form += (pair for name, item in value.items() for pair in _bracketed(_key(argument, name), item))
        elif value is None:
            continue
        elif place.to == "query":
            pairs = list(_pairs(place, value))
            # An object spreads its keys over the query, where they could stand in for other arguments.
            others = {
                other.name for other in route.places.values() if other is not place and other.to == "query"
            }
            if clash := others.intersection(name for name, _ in pairs):
                raise InvalidArguments(f"{argument}: may not hold {min(clash)}, which is another argument.")
            request.query += pairs
        elif place.to == "cookie":
            request.cookies += (f"{quote(name, '')}={quote(text, '')}" for name, text in _pairs(place, value))
        else:
            text = request.headers[place.name] = ",".join(_items(place, value))
            if not (text.isascii() and text.isprintable() and text == text.strip()):
                raise InvalidArguments(f"{argument}: must be printable ASCII, with no space at either end.")
    request.path = re.sub(r"\{([^{}]*)\}", lambda name: segments.get(name[1], name[0]), route.path)
    if route.media:
        request.headers["Content-Type"] = route.media
        request.body = (urlencode(form) if is_form else compact(document)).encode()
    return request


def _segment(argument: str, place: Place, value: Json, slashes: bool) -> str:
    items = _items(place, value)
    for text in items or [""]:
        # Many servers decode %2F before they choose the route, so escaping it is not enough.
        steps = re.split(r"[/\\]", text)
        if any(step.partition(";")[0].strip() in ("", ".", "..") for step in steps):
            raise InvalidArguments(f"{argument}: is part of the URL, so it cannot be empty, `.` or `..`.")
        if len(steps) > 1 and not slashes:
            raise InvalidArguments(f"{argument}: is part of the URL, so it cannot hold a slash.")
    escaped = [quote(text, safe="") for text in items]
    if place.style == "label":
        return "." + ("." if place.explode else ",").join(escaped)
    if place.style == "matrix":
        return f";{place.name}=" + (f";{place.name}=" if place.explode else ",").join(escaped)
    return ",".join(escaped)


def _text(value: Json) -> str:
    return "" if value is None else as_text(value)


def _items(place: Place, value: Json) -> list[str]:
    if place.style == "json":
        return [compact(value)]
    if isinstance(value, dict) and place.explode:
        return [f"{key}={_text(item)}" for key, item in value.items()]
    if isinstance(value, dict):
        return [_text(part) for pair in value.items() for part in pair]
    return list(map(_text, value if isinstance(value, list) else [value]))


def _pairs(place: Place, value: Json) -> Iterator[tuple[str, str]]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    spreads = isinstance(value, dict) and place.explode
    if place.style == "json":
        yield place.name, compact(value)
    elif (
        place.style == "deepObject"
        or any(isinstance(item, dict | list) for item in inner)
        or (spreads and place.to == "field")
    ):
        yield from _bracketed(place.name, value)
    elif spreads:
        yield from ((key, _text(item)) for key, item in value.items())
    elif place.explode:
        yield from ((place.name, text) for text in _items(place, value))
    else:
        yield place.name, _SEPARATORS.get(place.style, ",").join(_items(place, value))


def _bracketed(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """`items[0][price]=5`. An empty list or object is an empty value, which is how forms clear one."""
    if not isinstance(value, dict | list):
        yield name, _text(value)
    elif not value:
        yield name, ""
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{_key(name, str(key))}]", item)


def _key(owner: str, key: str) -> str:
    if not key or "[" in key or "]" in key:
        raise InvalidArguments(f"{owner}: its keys cannot be empty or hold square brackets.")
    return key
