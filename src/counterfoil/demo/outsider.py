"""Someone else's agent, as far as the gateway can tell: the official MCP client, with a token."""

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from counterfoil.core.values import JsonObject


async def call_over_mcp(url: str, token: str, tool: str, args: JsonObject) -> JsonObject:
    """Connect, make one call and hang up. Returns what the gateway said."""
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        return dict((await client.call_tool(tool, args)).structured_content or {})
