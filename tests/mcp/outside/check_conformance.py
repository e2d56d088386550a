"""The MCP conformance suite, against a gateway of the tools that it asks for."""

import asyncio
import socket
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import uvicorn

from counterfoil import App, Gateway, Principal, ToolError, tool
from counterfoil.testing import Stack
from counterfoil.web import credentials
from counterfoil.web.app import build
from counterfoil.web.mcp.endpoint import mcp_routes
from counterfoil.web.settings import WebSettings
from counterfoil.web.site import Site

HERE = Path(__file__).parent
SUITE = HERE / "node_modules/@modelcontextprotocol/conformance/dist/index.js"


@tool(side_effect="read", name="test_simple_text")
def simple_text():
    """Returns text."""
    return "This is a simple text response for testing."


@tool(side_effect="read", name="test_error_handling")
def error_handling():
    """Fails."""
    raise ToolError("business_rule_failed", "This tool intentionally returns an error for testing")


@tool(side_effect="read", name="test_tool_with_progress")
async def with_progress():
    """Takes long enough for three reports."""
    await asyncio.sleep(4)


@tool(side_effect="read")
def greet(name: str):
    """Greets."""
    return f"Hello, {name}!"


@tool(side_effect="read", timeout=timedelta(seconds=90))
async def slow_compute(seconds: float, label: str = ""):
    """Sleeps."""
    await asyncio.sleep(seconds)
    return label


@tool(side_effect="read")
async def failing_job():
    """Fails after a while."""
    await asyncio.sleep(1)
    raise ToolError("business_rule_failed", "It failed.")


@tool(side_effect="write", approval="always")
def confirm_delete(filename: str):
    """Waits for a person."""


TOOLS = [simple_text, error_handling, with_progress, greet, slow_compute, failing_job, confirm_delete]


@asynccontextmanager
async def signed_in_gateway():
    """The suite cannot send a token, so one is added to each of its requests. Nothing else is changed."""
    app, listener = App(gateways=[Gateway("suite", tools=TOOLS)]), socket.create_server(("127.0.0.1", 0))
    async with Stack(app, mcp_hold_seconds=0.5) as stack:
        url, who = f"http://127.0.0.1:{listener.getsockname()[1]}", Principal("suite")
        token = await stack.client.db.write(lambda tx: credentials.issue_token(tx, who, timedelta(hours=1)))
        site = Site(stack.client, stack.worker.runtime.policy, WebSettings(), url, gateways=app.gateways)
        async with mcp_routes(site) as routes:
            inner = build(site, routes)

            async def with_token(scope, receive, send):
                scope["headers"].append((b"authorization", f"Bearer {token}".encode()))
                await inner(scope, receive, send)

            server = uvicorn.Server(uvicorn.Config(with_token, lifespan="off", log_level="warning"))
            serving = asyncio.create_task(server.serve([listener]))
            yield f"{url}/mcp/suite"
            server.should_exit = True
            await serving
