"""What a gateway's callers send, and what they are told of a gateway without having its app."""

from dataclasses import dataclass

from pydantic import BaseModel

from counterfoil.core.principal import Principal
from counterfoil.core.values import JsonObject


class ListedTool(BaseModel):
    roles: tuple[str, ...]
    writes: bool
    previews: bool


class Listing(BaseModel):
    """A gateway as its workers publish it, so that a client can refuse a bad call at once."""

    roles: tuple[str, ...]
    tools: dict[str, ListedTool]


@dataclass(frozen=True, kw_only=True)
class CallRequest:
    gateway: str
    tool: str
    args: JsonObject
    by: Principal
    key: str | None = None  # the caller's own name for the operation
    session: str | None = None
    on_behalf_of: str | None = None
    keyless: bool = False  # its protocol has no keys, so an identical write is taken for a retry
