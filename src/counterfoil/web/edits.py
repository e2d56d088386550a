"""Arguments as form fields, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from pydantic_core import from_json

from counterfoil.core.errors import Refused
from counterfoil.core.values import Json, JsonObject, loads, writer
from counterfoil.web.readable import words

_KINDS = {bool: "boolean", int: "number", float: "number", Decimal: "number"}


@dataclass(frozen=True)
class Input:
    name: str
    argument: str
    kind: str  # text, number, boolean or json
    text: str


def inputs(args: JsonObject) -> list[Input]:
    """Text that a one-line box would alter is edited as JSON, so an untouched field is never an edit."""
    found = []
    for index, (argument, value) in enumerate(args.items()):
        if isinstance(value, str) and value.isprintable():
            kind, text = "text", value
        else:
            kind = _KINDS.get(type(value), "json")
            text = writer(indent=2, ensure_ascii=False)(value)
            if not text.replace("\n", "").isprintable():
                text = writer(indent=2)(value)
        found.append(Input(f"argument-{index}", argument, kind, text))
    return found


def edits_in(form: Mapping[str, str], args: JsonObject) -> JsonObject:
    edits = {}
    for field in inputs(args):
        if (typed := form.get(field.name, field.text)) != field.text:
            label = words(field.argument)
            edits[field.argument] = typed if field.kind == "text" else typed_json(typed, label, field.kind)
    if not edits:
        raise Refused("You changed nothing. Change a value, or approve the call as it is.")
    return edits


def typed_json(text: str, label: str, kind: str = "json") -> Json:
    try:
        from_json(text, allow_inf_nan=False)  # it refuses NaN and broken Unicode, but would round
        return loads(text)
    except ValueError as error:
        if kind == "number":
            raise Refused(f"{label} must be a plain number, with no commas, spaces or symbols.") from None
        raise Refused(f"{label} must be JSON, with text in double quotes: {error}.") from None
