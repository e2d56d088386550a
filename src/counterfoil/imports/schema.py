"""Others' schemas, in any common dialect, as self-contained JSON Schema 2020-12. Nothing is fetched."""

import re
from urllib.parse import unquote

import regex

from counterfoil.core.values import Json, JsonObject

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_ONE = (
    *("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_BOUNDS = ("Length", "Items", "Properties", "Contains", "imum")
NUMBERS = (
    *(side + bound for side in ("min", "max") for bound in _BOUNDS),
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_PLAIN: dict[str, tuple[type, ...]] = {
    "description": (str,),
    "format": (str,),
    "pattern": (str,),
    "enum": (list,),
    "required": (list,),
    "uniqueItems": (bool,),
    "dependentRequired": (dict,),
    "const": (object,),
    "default": (object,),
} | dict.fromkeys(NUMBERS, (int, float))
_NOTES = ("description", "default", "x-sensitive")


class Unsupported(ValueError):
    """Why a tool cannot be imported. The message ends a sentence about it."""


def follow(document: Json, node: Json) -> Json:
    """What a chain of `$ref`s leads to."""
    for _ in range(50):
        if not (isinstance(node, dict) and "$ref" in node):
            return node
        target, beside = _target(document, node["$ref"]), {k: v for k, v in node.items() if k != "$ref"}
        node = target | beside if isinstance(target, dict) else target
    raise Unsupported("its $refs go round in a circle")


def _target(document: Json, ref: str) -> Json:
    if not str(ref).startswith("#"):
        raise Unsupported(f"its $ref {ref!r} leads outside the document, and nothing is fetched")
    try:
        if ref != "#" and not ref.startswith("#/"):
            raise KeyError(ref)
        for step in ref.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except (LookupError, TypeError, ValueError):
        raise Unsupported(f"its $ref {ref!r} leads nowhere") from None
    return document


def bundle(schema: Json, document: Json = None, *, of_result: bool = False) -> JsonObject:
    """The schema with only the keywords that count, and all that it refers to under `$defs`."""
    bundler = _Bundler(schema if document is None else document, of_result)
    try:
        root = bundler.convert(schema)
        if not isinstance(root, dict):
            raise Unsupported("its schema does not describe an object")
        definitions = bundler.definitions()
    except RecursionError:
        raise Unsupported("its schema is nested too deeply") from None
    return root | {"$defs": definitions} if definitions else root


class _Bundler:
    def __init__(self, document: Json, of_result: bool) -> None:
        self.of_result = of_result
        self.document = document
        self.names: dict[str, str] = {}
        self.waiting: list[str] = []

    def definitions(self) -> JsonObject:
        found = {}
        while self.waiting:
            ref = self.waiting.pop()
            found[self.names[ref]] = self.convert(_target(self.document, ref))
        return found

    def convert(self, node: Json) -> Json:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            raise Unsupported(f"its schema has {str(node)[:40]!r} where a schema belongs")
        node = _modern(node) if self.of_result else self._writable(_modern(node))
        out: JsonObject = {}
        for key, value in node.items():
            if key in ("$ref", "$dynamicRef", "$recursiveRef"):
                out["$ref"] = f"#/$defs/{self._name(value)}"
            elif key in _ONE:
                out[key] = self.convert(value)
            elif key in _LISTS and isinstance(value, list) and value:
                out[key] = [self.convert(item) for item in value]
            elif key in _MAPS and isinstance(value, dict):
                out[key] = {name: self.convert(item) for name, item in value.items()}
            elif key == "type" or isinstance(value, _PLAIN.get(key, ())):
                out[key] = value
            elif key in (*_LISTS, *_MAPS, *NUMBERS, "enum", "pattern") and value is not None:
                raise Unsupported(f"its schema has {key}: {str(value)[:40]!r}, which means nothing")
        if node.get("x-sensitive") or node.get("format") == "password":
            out["x-sensitive"] = True
        _check(out)
        return _or_null(out) if node.get("nullable") is True else out

    def _name(self, ref: Json) -> str:
        follow(self.document, {"$ref": ref})
        if ref not in self.names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", ref.rpartition("/")[2])
            while name in self.names.values():
                name += "_"
            self.names[ref] = name
            self.waiting.append(ref)
        return self.names[ref]

    def _writable(self, node: JsonObject) -> JsonObject:
        """A `readOnly` field is the server's to set, even where it is listed as required."""
        fields = node.get("properties")
        if not isinstance(fields, dict):
            return node
        theirs = [
            name
            for name, field in fields.items()
            if isinstance(target := follow(self.document, field), dict) and target.get("readOnly") is True
        ]
        node["properties"] = {name: field for name, field in fields.items() if name not in theirs}
        if isinstance(node.get("required"), list):
            node["required"] = [name for name in node["required"] if name not in theirs]
        return node


def _modern(old: JsonObject) -> JsonObject:
    """A copy, with the spellings of drafts 4 to 7 and OpenAPI 3.0 brought up to date."""
    node = dict(old)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.get("additionalItems", True)
    if isinstance(node.get("dependencies"), dict):
        for name, need in node["dependencies"].items():
            key = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
            node[key] = node.get(key, {}) | {name: need}
    return node


def types_of(node: JsonObject) -> list[str]:
    kind = node.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _check(node: JsonObject) -> None:
    for kind in types_of(node):
        if kind not in _TYPES:
            raise Unsupported(f"its schema has the unknown type {kind!r}")
    if not all(isinstance(name, str) for name in node.get("required", ())):
        raise Unsupported("its schema requires a field whose name is not text")
    try:
        regex.compile(node.get("pattern", ""), regex.ASCII)
        for pattern in node.get("patternProperties", ()):
            re.compile(pattern)
    except (regex.error, re.error) as error:
        raise Unsupported(f"its schema has a pattern that cannot be read ({error})") from None


def _or_null(node: JsonObject) -> JsonObject:
    if node.keys().isdisjoint(("$ref", "const", *_LISTS)):
        if "type" in node and "null" not in types_of(node):
            node["type"] = [*types_of(node), "null"]
        if None not in node.get("enum", [None]):
            node["enum"] = [*node["enum"], None]
        return node
    notes = {key: node.pop(key) for key in _NOTES if key in node}
    return notes | {"anyOf": [node, {"type": "null"}]}


def parts(node: Json, root: JsonObject, seen: tuple[str, ...] = ()) -> list[JsonObject]:
    """Every schema that a value must meet because of this one: itself, its `$ref`, its `allOf`."""
    if not isinstance(node, dict):
        return []
    found = [{key: value for key, value in node.items() if key not in ("$ref", "allOf", "$defs")}]
    if ref := node.get("$ref"):
        if ref in seen or len(seen) > 8:
            raise Unsupported("its schema extends itself, or extends others more than 8 deep")
        found += parts(_target(root, ref), root, (*seen, ref))
    return found + [part for member in node.get("allOf", ()) for part in parts(member, root, seen)]


def fields_of(members: list[JsonObject]) -> tuple[JsonObject, list[str]]:
    """The properties of schemas that all apply, and which of them are required."""
    fields: JsonObject = {}
    for member in members:
        for name, field in member.get("properties", {}).items():
            fields[name] = {"allOf": [fields[name], field]} if fields.get(name, field) != field else field
    return fields, list(dict.fromkeys(name for member in members for name in member.get("required", ())))
