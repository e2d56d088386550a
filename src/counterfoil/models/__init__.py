"""Models: providers through Pydantic AI, and a scripted one for tests and the demo."""

from collections.abc import Mapping
from typing import Any

from counterfoil.core.conversation import Model

__all__ = ["build_model"]


def build_model(model: str | Model, settings: Mapping[str, Any]) -> Model:
    """Build a provider from its Pydantic AI name, or raise SetupError. A Model passes through."""
    if not isinstance(model, str):
        return model
    from counterfoil.models.provider import connect  # Pydantic AI takes over a second to import

    return connect(model, settings)
