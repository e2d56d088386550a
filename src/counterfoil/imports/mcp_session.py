"""One session with an MCP server. A task of its own opens and closes it, as the SDK requires."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from pathlib import Path
from typing import Any, TextIO

import anyio
import anyio.to_thread
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, Tool, ToolListChangedNotification

from counterfoil.core import limits
from counterfoil.core.errors import SetupError
from counterfoil.core.values import JsonObject, clip, digest, visible
from counterfoil.imports.contract_file import Definition, Mcp
from counterfoil.imports.credentials import Credentials
from counterfoil.imports.schema import Unsupported, bundle
from counterfoil.imports.server import Listing

log = logging.getLogger(__name__)

START_SECONDS = 120.0  # npx and uvx may download the server first
LIST_SECONDS = 10.0
_MOST_TOOLS = 10_000
_MOST_PAGES = 1_000
_SUPERVISOR = str(Path(__file__).with_name("stdio_supervisor.py"))


class Unreachable(SetupError):
    """The session is of no more use. No tool call was sent."""


class Session:
    def __init__(self, settings: Mcp, folder: Path, credentials: Credentials) -> None:
        self.credentials = credentials
        self.command = [credentials.expand(word) for word in settings.command]
        self.cwd = folder / settings.cwd
        self.env = credentials.expand_all(settings.env)
        self.url = credentials.expand(settings.url or "")
        self.headers = credentials.headers(settings.headers)
        self.retired = False
        self.was_ready = False
        self._client: Client | None = None
        self._calls = 0
        self._fault = "it closed the connection"
        self._last_words: deque[str] = deque(maxlen=1)
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._asking: asyncio.Task[Listing | None] | None = None
        self._asked_at = float("-inf")
        self._known: tuple[list[Tool], Listing] = [], Listing()
        self.task = asyncio.create_task(self._live(), context=Context())  # it outlives the call that opens it

    async def listing(self, max_age: float) -> Listing:
        """The server's tools. Callers share one request, which none of them can cancel."""
        await self._settled.wait()
        if self._asking is None or (self._asking.done() and time.monotonic() - self._asked_at >= max_age):
            self._asked_at = time.monotonic()
            self._asking = asyncio.create_task(self._list(), context=Context())
        if (listing := await asyncio.shield(self._asking)) is None or self.retired:
            said = "".join(f" Its last words: {line}" for line in self._last_words)
            raise Unreachable(self._quote(f"The MCP server is not available: {self._fault}.{said}"))
        return listing

    async def call(self, name: str, args: JsonObject, seconds: float) -> CallToolResult:
        assert self._client
        self._calls += 1
        try:
            # `Client.call_tool` may send again by itself; the session never does.
            return await self._client.session.call_tool(name, args, read_timeout_seconds=seconds)
        except BaseException:
            self._asked_at = float("-inf")  # see that the server lives before it gets another call
            raise
        finally:
            self._calls -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and close once those in flight have ended."""
        self.retired = True
        if not self._calls:
            self._scope.cancel()

    async def close(self) -> None:
        self.retired = True
        self._scope.cancel()
        await asyncio.wait([self.task, *filter(None, [self._asking])])

    async def _live(self) -> None:
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + START_SECONDS
                self._fault = f"it did not start within {START_SECONDS:g} s"
                client = Client(
                    self._stdio() if self.command else self._http(),
                    cache=None,
                    validate_tool_results=False,  # the check comes after the effect, and would hide it
                    message_handler=self._notice,
                )
                async with client:
                    self._scope.deadline = float("inf")
                    self._client, self._fault = client, "it closed the connection"
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._fault = describe(error)
        finally:
            self._client, self.retired = None, True
            self._settled.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        server = StdioServerParameters(
            command=sys.executable, args=["-IS", _SUPERVISOR, *self.command], env=self.env, cwd=self.cwd
        )
        async with self._error_log() as errors, stdio_client(server, errors) as streams:
            yield streams

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=self.headers,
                event_hooks={"response": [self._note_refusal]},
                timeout=httpx2.Timeout(None, connect=LIST_SECONDS),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            ) as http,
            streamable_http_client(
                self.url,
                http_client=http,
                max_sse_event_size=limits.RESULT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _error_log(self) -> AsyncIterator[TextIO]:
        """The child's stderr goes to our log, without credentials."""
        ours, theirs = os.pipe()

        def relay() -> None:
            with os.fdopen(ours, errors="replace") as lines:
                for line in filter(str.strip, iter(lambda: lines.readline(100_000), "")):
                    self._last_words.append(said := self._quote(line))
                    log.debug("mcp_stderr", extra={"line": said})  # it may echo arguments

        (reader := threading.Thread(target=relay, daemon=True)).start()
        with os.fdopen(theirs, "w") as errors:
            try:
                yield errors
            finally:
                errors.close()
                await anyio.to_thread.run_sync(reader.join, 1)  # so that its last words are in

    async def _note_refusal(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):  # the SDK does not pass the status on
            self._last_words.append(f"HTTP {response.status_code}. Check the credential in its headers.")

    def _quote(self, text: str) -> str:
        return visible(" ".join(clip(self.credentials.blank(text), 500).split()))

    async def _notice(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._asked_at = float("-inf")

    async def _list(self) -> Listing | None:
        try:
            tools = await self._pages(self._client) if self._client else None
        except Exception as error:
            self._fault = describe(error)
            self.retire()
            return None
        if tools is None:
            return None
        if tools != self._known[0]:
            self._known = tools, self._definitions(tools)
        self.was_ready = True
        return self._known[1]

    async def _pages(self, client: Client) -> list[Tool]:
        tools: list[Tool] = []
        cursor = None
        for _ in range(_MOST_PAGES):
            asking = asyncio.ensure_future(client.list_tools(cursor=cursor))
            # A server that does one thing at a time is not hung while it works on a call of ours.
            while not (await asyncio.wait([asking], timeout=LIST_SECONDS))[0]:
                if not self._calls:
                    asking.cancel()
                    raise TimeoutError
            page = asking.result()
            tools += page.tools
            if not (cursor := page.next_cursor):
                return tools
            if len(tools) > _MOST_TOOLS:
                break
        raise Unreachable(f"it lists more than {_MOST_TOOLS:,} tools or {_MOST_PAGES:,} pages")

    def _definitions(self, tools: list[Tool]) -> Listing:
        listing = Listing()
        for tool in tools:
            try:
                if tool.name in listing.definitions or tool.name in listing.skipped:
                    listing.definitions.pop(tool.name, None)
                    raise Unsupported("the server lists two tools of that name")
                listing.definitions[tool.name] = Definition(
                    description=self.credentials.blank(tool.description or tool.title or tool.name),
                    arguments=self.credentials.within(bundle(tool.input_schema)),
                    read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                    returns=digest(tool.output_schema) if tool.output_schema else None,
                )
                if tool.output_schema:
                    listing.result_schemas[tool.name] = tool.output_schema
            except Unsupported as error:
                listing.skipped[tool.name] = str(error)
        return listing


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error).rstrip(".") or type(error).__name__
