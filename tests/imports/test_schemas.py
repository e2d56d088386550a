import json

import pytest

from counterfoil.imports.arguments import SchemaArguments
from counterfoil.imports.schema import Unsupported
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.schemas import subschemas

TEXT = {"type": "string"}
TREE = {
    "$ref": "#/definitions/Node",
    "definitions": {
        "Node": {
            "type": "object",
            "properties": {"n": {"type": "integer"}, "child": {"$ref": "#/definitions/Node"}},
        }
    },
}
EITHER = {
    "oneOf": [
        {"properties": {"iban": TEXT}, "required": ["iban"]},
        {"properties": {"card": TEXT}, "required": ["card"]},
    ]
}


def of(**fields):
    return {"type": "object", "properties": fields}


def nest(depth, leaf):
    return {"child": nest(depth - 1, leaf)} if depth else leaf


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (of(n={"type": "integer"}), {"n": 1}, {"n": "1"}),
        (of(n={"type": "integer"}), {"n": 1}, {"n": True}),
        (of(a=TEXT), {}, {"b": 1}),
        (of(a=of(b=TEXT)), {"a": {"b": ""}}, {"a": {"c": ""}}),
        (of(a={"additionalProperties": TEXT, "type": "object"}), {"a": {"b": ""}}, {"a": {"b": 1}}),
        (of(a=TEXT | {"nullable": True, "enum": ["x"]}), {"a": None}, {"a": "y"}),
        (of(a={"minimum": 0, "exclusiveMinimum": True}), {"a": 1}, {"a": 0}),
        (of(a={"multipleOf": 0.01}), {"a": 19.99}, {"a": 19.999}),
        (of(a={"pattern": r"^\d+$"}), {"a": "12"}, {"a": "12\n"}),
        (of(a={"pattern": r"^\d+$"}), {"a": "12"}, {"a": "١٢"}),
        (of(a={"pattern": r"^[\p{L}$]+$"}), {"a": "Å$a"}, {"a": "A1"}),
        (of(a={"format": "date-time"}), {"a": "2024-01-01T10:00:00Z"}, {"a": "tomorrow"}),
        (of(a={"type": "array", "items": [TEXT, {"type": "integer"}]}), {"a": ["", 1]}, {"a": [1, ""]}),
        (of(a=TEXT, b=TEXT) | {"dependencies": {"a": ["b"]}}, {"a": "", "b": ""}, {"a": ""}),
        ({"allOf": [of(a=TEXT), of(b=TEXT, a={"maxLength": 1})]}, {"a": "x", "b": ""}, {"a": "xy"}),
        (of(a=TEXT) | {"if": {"required": ["a"]}, "then": of(b=TEXT)}, {"a": "", "b": ""}, {"a": "", "b": 1}),
        (of(**{"$filter": TEXT}), {"filter": ""}, {"$filter": ""}),
        (EITHER, {"iban": ""}, {"iban": "", "card": ""}),
        (TREE, nest(20, {"n": 1}), nest(20, {"n": "1"})),
    ],
)
def test_providers_get_a_plain_schema_and_the_full_one_is_enforced(schema, good, bad):
    arguments = SchemaArguments(schema)
    assert arguments.freeze(good) == good
    with pytest.raises(InvalidArguments):
        arguments.freeze(bad)
    assert arguments.schema["type"] == "object"
    assert arguments.schema["additionalProperties"] is False
    assert "anyOf" not in arguments.schema
    for node in subschemas(arguments.schema):
        assert node.keys().isdisjoint(["$ref", "oneOf", "allOf", "if", "nullable", "prefixItems"])
        assert node.get("type") != "array" or "items" in node


def test_an_error_names_the_argument_and_not_its_value():
    arguments = SchemaArguments(of(iban=TEXT | {"maxLength": 4}, n=TEXT) | {"required": ["n"]})
    with pytest.raises(InvalidArguments) as caught:
        arguments.freeze({"iban": "SE123456", "extra": 1})
    assert str(caught.value) == (
        'iban: does not meet its maxLength. Allowed: {"type":"string","maxLength":4} n: is required. '
        "extra: is not an argument of this tool. Allowed: iban, n."
    )


def test_policy_and_hooks_see_the_same_defaults():
    arguments = SchemaArguments(of(force={"default": True}, n={"type": "integer", "default": "ten"}))
    assert arguments.freeze({}) == arguments.thaw({"force": True}, {}) == {"force": True}
    with pytest.raises(InvalidArguments, match="have changed"):
        arguments.thaw({}, {})


def test_an_open_object_does_not_let_the_model_set_a_hidden_argument():
    arguments = SchemaArguments(of(user=TEXT) | {"additionalProperties": True}, hidden=["user"])
    assert arguments.freeze({"other": 1}) == {"other": 1}
    with pytest.raises(InvalidArguments, match="user: is not an argument"):
        arguments.freeze({"user": "bo"})


def test_references_that_multiply_are_shown_at_a_bounded_size():
    levels = {f"L{n}": of(**{name: {"$ref": f"#/$defs/L{n + 1}"} for name in "abcdef"}) for n in range(30)}
    arguments = SchemaArguments({"$ref": "#/$defs/L0", "$defs": levels | {"L30": TEXT}})
    assert len(json.dumps(arguments.schema)) < 50_000
    assert arguments.adapted == {"deep or recursive parts left open"}


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (of(a={"$ref": "#/nowhere"}), "leads nowhere"),
        (of(a={"$ref": "#/properties/a"}), "circle"),
        ({"allOf": [{"$ref": "#"}]}, "extends itself"),
        (of(a={"type": "file"}), "unknown type"),
        (of(a={"pattern": "("}), "pattern"),
        (of(a={"maximum": "5"}), "maximum"),
        ({"type": "array"}, "not describe an object"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(schema, why):
    with pytest.raises(Unsupported, match=why):
        SchemaArguments(schema)
