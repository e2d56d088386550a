"""Tools that a search has found, handed over by the provider's own means of loading them.

The model then calls them by name, and the provider keeps them out of the cached start of the prompt.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai import models
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ToolAvailabilityDeltaPart,
    ToolReturnPart,
    ToolSearchReturnPart,
)
from pydantic_ai.tools import ToolDefinition

from counterfoil.core.conversation import Prompt


def can_load(model: models.Model) -> bool:
    return bool(model.tool_addition_mode or model.tool_deferral_mode == "standalone")


def parameters(shown: list[ToolDefinition], found: list[ToolDefinition]) -> models.ModelRequestParameters:
    return models.ModelRequestParameters(
        function_tools=[*shown, *(replace(tool, defer_loading=True) for tool in found)],
        revealed_tool_names={tool.name for tool in found},
        may_add_deferred_tools=True,  # or Anthropic's prompt would change with the first of them
    )


def load(model: models.Model, prompt: Prompt, messages: Sequence[ModelMessage]) -> None:
    """In the prompt's messages, change each search's result from definitions in text to loaded tools."""
    answers = [message for message in messages if isinstance(message, ModelRequest)][1:]
    by_turn = {exchange.turn: message for exchange, message in zip(prompt.history, answers, strict=True)}
    for place, search in (prompt.found or {}).items():
        message, names = by_turn[place.turn], [tool.name for tool in search.tools]
        parts: list[ModelRequestPart] = list(message.parts)
        result = parts[place.position - 1]
        assert isinstance(result, ToolReturnPart)
        if model.tool_addition_mode:
            parts[place.position - 1] = ToolReturnPart(result.tool_name, search.brief, result.tool_call_id)
            parts.append(ToolAvailabilityDeltaPart(tools_added=names))
        else:  # Anthropic's older form, a result that holds references and nothing else
            parts[place.position - 1] = ToolSearchReturnPart(
                content={"discovered_tools": [{"name": name} for name in names]},
                tool_call_id=result.tool_call_id,
            )
        message.parts = parts
