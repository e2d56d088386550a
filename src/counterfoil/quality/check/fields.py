"""A JSON Schema as a flat list of fields, with references and unions resolved."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from counterfoil.core.values import Json, JsonObject
from counterfoil.quality.check.words import words
from counterfoil.tools.schemas import BRANCHES, trails, types_of

_DEEPEST = 3


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    required: bool
    schema: JsonObject
    forms: list[JsonObject]  # each form that its value may take
    items: list[JsonObject]  # each form of an item, if it may be a list

    @cached_property
    def words(self) -> list[str]:
        return words(self.path[-1]) or [""]

    @property
    def name(self) -> str:
        return "_".join(self.words)

    @property
    def description(self) -> str:
        return " ".join(str(self.schema.get("description", "")).split())

    @property
    def choices(self) -> list[Json]:
        return [value for form in self.forms for value in form.get("enum", ())]

    def may_be(self, *types: str) -> bool:
        return any(kind in types for form in self.forms for kind in types_of(form))

    def has(self, *keywords: str) -> bool:
        return any(keyword in form for form in self.forms for keyword in keywords)


def fields(root: JsonObject) -> Iterator[Field]:
    def within(forms: list[JsonObject], path: tuple[str, ...]) -> Iterator[Field]:
        for owner in forms if len(path) < _DEEPEST else ():
            for name, schema in owner.get("properties", {}).items():
                own = forms_of(schema, root)
                items = _items(own, root)
                required = name in owner.get("required", ())
                yield Field((*path, name), required, schema if isinstance(schema, dict) else {}, own, items)
                yield from within(own + items, (*path, name))

    top = forms_of(root, root)
    return within(top + _items(top, root), ())


def forms_of(schema: Json, root: JsonObject) -> list[JsonObject]:
    """Each form that a value may take, with the keywords that it shares with the others."""
    found = []
    for *way, last in trails(schema, root):
        unions = [node for node in way if "$ref" not in node]
        form = {} if last is True else last
        if not isinstance(form, dict) or "$ref" in form or any("properties" in union for union in unions):
            continue
        if "properties" in form or form.keys().isdisjoint(BRANCHES):
            shared = {key: value for union in unions for key, value in union.items() if key not in BRANCHES}
            found.append(shared | form)
    return found


def takes_anything(form: JsonObject) -> bool:
    """Any value at all, or an object with any keys and any values."""
    if "object" in types_of(form):
        return "properties" not in form and form.get("additionalProperties") in (True, {})
    return not form.keys() & {"type", "enum", "const", "properties"}


def _items(forms: list[JsonObject], root: JsonObject) -> list[JsonObject]:
    lists = (form for form in forms if "array" in types_of(form) and "prefixItems" not in form)
    return [item for form in lists for item in forms_of(form.get("items", {}), root)]
