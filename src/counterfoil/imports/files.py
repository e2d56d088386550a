"""Arguments in which a server takes a file as base64, and the model gives its id."""

from base64 import b64encode
from collections.abc import Callable, Collection

from counterfoil.core.files import ID_SCHEMA, File
from counterfoil.core.values import Json, JsonObject
from counterfoil.tools.schemas import subschemas


def ask_for_ids(schema: JsonObject, names: Collection[str]) -> None:
    """Have a schema take a file's id wherever a field of one of these names takes text."""
    for node in subschemas(schema):
        for name, field in node.get("properties", {}).items():
            for part in subschemas(field) if name in names else ():
                kinds = part.get("type", () if part.keys() & {"anyOf", "$ref"} else "string")
                if "string" in kinds:
                    marks = {key: part[key] for key in ("x-sensitive",) if key in part}
                    part.clear()
                    part.update(ID_SCHEMA | marks | {"type": kinds})
        for name in names:  # the server's own words would ask for base64
            if field := node.get("properties", {}).get(name):
                field["description"] = ID_SCHEMA["description"]


def each_file(
    value: Json, names: Collection[str], change: Callable[[Json], Json], inside: bool = False
) -> Json:
    """The value, with a change to each text or file that stands under one of these names."""
    if isinstance(value, dict):
        return {key: each_file(item, names, change, key in names) for key, item in value.items()}
    if isinstance(value, list):
        return [each_file(item, names, change, inside) for item in value]
    return change(value) if inside and isinstance(value, str | File) else value


def in_base64(value: Json) -> Json:
    return b64encode(value.data).decode() if isinstance(value, File) else value
