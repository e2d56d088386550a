"""What the runtime says to a model and hears back, whoever provides it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel

from counterfoil.core.values import JsonObject


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """A tool as the model sees it. Each is built once, so adapters may cache by identity."""

    name: str
    description: str
    schema: JsonObject


class Proposal(BaseModel):
    tool: str
    arguments: str  # the model's own text, not yet parsed


class Reply(BaseModel):
    text: str = ""
    calls: list[Proposal] = []
    truncated: bool = False
    opaque: str = ""  # the provider's reply, to be sent back unchanged
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # US dollars, where the price is known


@dataclass(eq=False)
class Exchange:
    """One finished turn: what was said to the model, its reply, and a JSON result for each call."""

    turn: int
    said: Sequence[str]
    reply: Reply
    results: Sequence[str]
    memo: dict[str, Any] = field(default_factory=dict)  # lets an adapter convert each turn only once


@dataclass(frozen=True, kw_only=True)
class Prompt:
    turn: int  # from 1
    instructions: str
    tools: Sequence[ToolSpec]
    history: Sequence[Exchange]
    said: Sequence[str]  # new since the last exchange: the task, messages, corrections
    preface: str = ""  # stands first, in place of turns that were compacted away


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def context_window(self) -> int | None:
        """In tokens, where it is known."""

    async def ask(self, prompt: Prompt) -> Reply:
        """Send one request, with no retry. Raises one of the errors below."""


class ModelUnavailable(Exception):
    """Waiting may mend it: a rate limit, a 5xx, a timeout, no connection."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ModelRefused(Exception):
    """Waiting will not mend it: a 400, a bad key, an unknown model."""


class ContextOverflow(ModelRefused):
    """The provider says that the prompt does not fit."""
