from copy import deepcopy

from counterfoil.core.conversation import ToolSpec
from counterfoil.models import schema_problems
from counterfoil.models.scripted import ScriptedModel
from tests.models.talk import SCHEMA, TOOLS, Talk, objects


async def sent(server, model, schema):
    """The tool as it reached the provider, and its schema."""
    original = deepcopy(schema)
    tools = [ToolSpec("pay", "Pay.", schema)]
    assert schema_problems(model, tools) == []
    await Talk(tools).ask(model)
    assert schema == original
    tool = next(node for node in objects(server.requests[-1]["tools"]) if node.get("name") == "pay")
    return tool, next(node for node in objects(tool) if "properties" in node)


async def test_alternatives_at_the_top_move_into_the_description(server, connect, format):
    card = {"properties": {"card": {"type": "string"}}, "required": ["card"]}
    bank = {"properties": {"iban": {"type": "string"}}, "required": ["iban"]}
    schema = {"anyOf": [card, {"$ref": "#/$defs/Bank"}], "$defs": {"Bank": bank}}
    tool, seen = await sent(server, connect(format), schema)
    assert "anyOf" not in seen and seen["type"] == "object"
    assert list(seen["properties"]) == ["card", "iban"]
    assert '"required":["card"]' in tool["description"]


async def test_bounds_reach_the_model_and_a_tuple_gets_items(server, connect, format):
    pair = {"type": "array", "prefixItems": [{"type": "integer", "minimum": 1}]}
    schema = SCHEMA | {"properties": {"pair": pair}, "required": ["pair"]}
    _, seen = await sent(server, connect(format), schema)
    assert seen == schema | {"properties": {"pair": pair | {"items": {}}}}


async def test_gemini_sees_a_loop_only_through_optional_properties(server, connect):
    def node(link):
        return {"type": "object", "properties": {"name": {}, "link": link}, "required": ["name", "link"]}

    definitions = {
        "A": node({"$ref": "#/$defs/B"}),
        "B": node({"type": "array", "items": {"$ref": "#/$defs/A"}}),
    }
    _, seen = await sent(server, connect("gemini"), node({"$ref": "#/$defs/A"}) | {"$defs": definitions})
    assert [each["required"] for each in (seen, *seen["$defs"].values())] == [
        ["name", "link"],
        ["name"],
        ["name"],
    ]


async def test_what_cannot_be_adapted_is_named(connect, monkeypatch):
    odd = [ToolSpec("list", "List.", {"properties": {"filter[name]": {}}})]
    many = [ToolSpec(f"tool_{n}", "One.", SCHEMA) for n in range(129)]
    [problem] = schema_problems(connect("anthropic"), odd)
    assert "Tool list: argument 'filter[name]'" in problem
    [problem] = schema_problems(connect("gemini"), [ToolSpec("3ds", "Check.", SCHEMA)])
    assert "starts with a letter" in problem
    [problem] = schema_problems(connect("responses"), [ToolSpec("a.b", "Dotted.", SCHEMA), *TOOLS])
    assert "'a.b'" in problem
    assert schema_problems(connect("chat"), odd + many) == schema_problems(ScriptedModel(), odd) == []

    monkeypatch.delenv("OPENAI_BASE_URL")  # the check sends nothing
    [problem] = schema_problems(connect("chat"), many)
    assert "at most 128 tools, not 129" in problem
