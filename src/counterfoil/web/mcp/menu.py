"""The tools that a gateway lists. Everything here is worked out once, when the server starts."""

from jsonschema import Draft202012Validator
from mcp import types

from counterfoil.app import Gateway
from counterfoil.core.errors import ContractError
from counterfoil.core.principal import Principal
from counterfoil.core.values import Json, JsonObject
from counterfoil.tools.tool import Tool
from counterfoil.web.mcp import schemas

STATUS, WITHDRAW = "counterfoil_status", "counterfoil_withdraw"
LONGEST_WAIT = 45  # seconds; many clients and proxies give up on a request after 60

_CALL_ID = {"type": "string", "maxLength": 1000, "description": "The call_id in an earlier answer."}
_WAIT = {
    "type": "number",
    "minimum": 0,
    "maximum": LONGEST_WAIT,
    "description": "How long to wait for the call to end. By default, a few seconds.",
}


def _about_a_call(name: str, description: str, *, reads: bool, **more: JsonObject) -> types.Tool:
    return types.Tool(
        name=name,
        description=description,
        input_schema={
            "type": "object",
            "properties": {"call_id": _CALL_ID, **more},
            "required": ["call_id"],
            "additionalProperties": False,
        },
        output_schema=schemas.answer_schema({}),
        annotations=types.ToolAnnotations(
            read_only_hint=reads, destructive_hint=not reads, idempotent_hint=True, open_world_hint=False
        ),
    )


OWN_TOOLS = {
    STATUS: _about_a_call(
        STATUS,
        "Says what has become of one of your calls. Use it when a call was answered with a call_id before it "
        "had ended, such as one that waits for approval. It never sends the call again. Returns the call's "
        "own answer once it has one.",
        reads=True,
        wait_seconds=_WAIT,
    ),
    WITHDRAW: _about_a_call(
        WITHDRAW,
        "Takes back one of your calls that is still waiting, so that it is never carried out. Use it when "
        "the call is no longer wanted. It cannot undo a call that has been sent. Returns the status "
        "withdrawn, or else the call's present state.",
        reads=False,
    ),
}


class Menu:
    def __init__(self, gateway: Gateway) -> None:
        for name in OWN_TOOLS.keys() & gateway.catalog.keys():
            raise ContractError(f"Gateway {gateway.name}: MCP clients get a {name} of ours. Rename yours.")
        self._tools = gateway.catalog
        results = {name: schemas.result_schema(tool) for name, tool in self._tools.items()}
        self._listed = {name: _listed(tool, results[name]) for name, tool in self._tools.items()}
        self._results = {name: Draft202012Validator(schema) for name, schema in results.items() if schema}

    def offers(self, name: str, who: Principal) -> bool:
        return name in self._tools and self._tools[name].permits(who)

    def tools_for(self, who: Principal) -> list[types.Tool]:
        return [*(tool for name, tool in self._listed.items() if self.offers(name, who)), *OWN_TOOLS.values()]

    def fits(self, name: str, result: Json) -> bool:
        """Whether a result has the listed shape. A reconciler's need not, nor one that policy has masked."""
        return name not in self._results or self._results[name].is_valid(result)


def _listed(tool: Tool, result: JsonObject) -> types.Tool:
    contract = tool.contract
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=schemas.input_schema(tool),
        output_schema=schemas.answer_schema(result),
        # Each hint is the cautious one, unless the contract vouches for the other.
        annotations=types.ToolAnnotations(
            read_only_hint=not contract.writes,
            destructive_hint=contract.writes,
            idempotent_hint=not contract.writes or contract.retry == "idempotent" or bool(contract.unique_by),
            open_world_hint=True,
        ),
        _meta={"counterfoil/side_effect": contract.side_effect},
    )
