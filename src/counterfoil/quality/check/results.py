"""What a tool returns, which the model must read on every later turn."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import or_
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter

from counterfoil.core.settlement import Pending
from counterfoil.imports.remote import Remote
from counterfoil.imports.service import Service
from counterfoil.quality.check.fields import fields, forms_of, takes_anything
from counterfoil.tools.signature import return_type
from counterfoil.tools.tool import Tool

FIXES = {
    "untyped-result": "Return a pydantic model and annotate it; in a contract file, list fields under keep:.",
    "large-result": "Return only what the next decision needs, and offer the rest through another tool.",
}

MOST_FIELDS = 30


def may_be_pending(tool: Tool) -> bool:
    """Whether its return annotation, or its contract file, says so."""
    if isinstance(remote := getattr(tool.function, "__self__", None), Remote):
        return bool(remote.entry.pending)
    with suppress(NameError, TypeError):
        return Pending in _choices(return_type(inspect.unwrap(tool.declared)))
    return False


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _without_pending(annotation: Any) -> Any:
    return reduce(or_, [each for each in _choices(annotation) if each is not Pending] or [Pending])


def faults(tool: Tool) -> Iterator[tuple[str, str]]:
    if isinstance(remote := getattr(tool.function, "__self__", None), Remote):
        # An MCP server writes its results for models. A web service does not.
        if isinstance(remote.server, Service) and not remote.entry.keep:
            yield "untyped-result", "The model gets the service's whole response."
        return
    try:
        returned = _without_pending(return_type(inspect.unwrap(tool.declared)))
        if returned is Pending:
            return
        schema = TypeAdapter(returned).json_schema(mode="serialization")
    except (NameError, TypeError, PydanticUserError):
        yield "untyped-result", "Its return annotation cannot be resolved to a JSON type."
        return
    forms = forms_of(schema, schema)
    forms += [item for form in forms if "items" in form for item in forms_of(form["items"], schema)]
    if any(map(takes_anything, forms)):
        yield "untyped-result", "Its return annotation does not say which fields come back."
    elif returned in (str, str | None):
        yield "untyped-result", "It returns bare text, in which ids and states are mixed with prose."
    elif (count := len(list(fields(schema)))) > MOST_FIELDS:
        yield "large-result", f"Its result has {count} fields; more than {MOST_FIELDS} bury the useful ones."
