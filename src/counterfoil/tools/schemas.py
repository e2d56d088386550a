"""Walking a JSON Schema: what is written inside it, and where its references lead."""

from collections.abc import Collection, Iterator
from urllib.parse import unquote

from counterfoil.core.values import Json, JsonObject

BRANCHES = ("anyOf", "oneOf", "allOf")

Trail = tuple[Json, ...]


def target(reference: str, root: Json) -> Json:
    """What a reference such as `#/$defs/Order` names in this document, or None."""
    start, *steps = reference.split("/")
    try:
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return root if start == "#" else None


def trails(schema: Json, root: Json, through: Collection[str] = BRANCHES, way: Trail = ()) -> Iterator[Trail]:
    """The way to each schema that speaks of the same value: this one, its `$ref`, and those under `through`.

    A trail starts at `schema`. It stops short of a reference that it has already followed.
    """
    yield (trail := (*way, schema))
    if not isinstance(schema, dict):
        return
    if "$ref" in schema and all(before.get("$ref") != schema["$ref"] for before in way):
        yield from trails(target(schema["$ref"], root), root, through, trail)
    for branch in (branch for key in through for branch in schema.get(key, ())):
        yield from trails(branch, root, through, trail)


def forms(schema: Json, root: Json, through: Collection[str] = BRANCHES) -> Iterator[JsonObject]:
    """The schema at the end of each trail, but for `true` and `false`."""
    return (trail[-1] for trail in trails(schema, root, through) if isinstance(trail[-1], dict))


def subschemas(schema: Json) -> Iterator[JsonObject]:
    """A schema and every schema written inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    for key in ("properties", "$defs", "patternProperties"):
        for child in schema.get(key, {}).values():
            yield from subschemas(child)
    for key in (*BRANCHES, "prefixItems"):
        for child in schema.get(key, ()):
            yield from subschemas(child)
    for key in ("items", "additionalProperties"):
        yield from subschemas(schema.get(key))


def references_from(schema: Json, root: Json) -> set[str]:
    """Every reference that can be reached from this schema, at any depth."""
    found: set[str] = set()
    waiting = [schema]
    while waiting:
        new = {node["$ref"] for node in subschemas(waiting.pop()) if "$ref" in node} - found
        found |= new
        waiting += (target(reference, root) for reference in new)
    return found


def types_of(schema: JsonObject) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]
