"""Models: providers through Pydantic AI, and a scripted one for tests and the demo."""

from collections.abc import Mapping, Sequence
from typing import Any

from counterfoil.core.conversation import Model, ToolSpec

__all__ = ["build_model", "schema_problems"]


def build_model(model: str | Model, settings: Mapping[str, Any]) -> Model:
    """Build a provider from its Pydantic AI name, or raise SetupError. A Model passes through."""
    if not isinstance(model, str):
        return model
    from counterfoil.models.provider import ProviderModel  # Pydantic AI takes over a second to import

    return ProviderModel(model, settings)


def schema_problems(model: Model, tools: Sequence[ToolSpec]) -> list[str]:
    """One line for each thing in the catalog that the model's provider would refuse."""
    check = getattr(model, "schema_problems", None)
    return check(tools) if check else []
