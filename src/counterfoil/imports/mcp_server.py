"""Calls to an MCP server, over one shared session that is replaced when it fails."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mcp_types import CallToolResult, EmbeddedResource, TextContent, TextResourceContents

from counterfoil.core.failures import Code, ToolError
from counterfoil.core.values import Json, JsonObject, clip, compact, loads
from counterfoil.imports.arguments import conforms
from counterfoil.imports.contract_file import Definition, Mcp
from counterfoil.imports.mcp_files import with_files
from counterfoil.imports.mcp_session import Session, Unreachable, describe
from counterfoil.imports.server import Listing, Request, Server, never_sent
from counterfoil.tools.replies import NamedError, Reply

FRESH_SECONDS = 2.0
_HOLD_SECONDS = 5.0


class McpServer(Server):
    flags_errors = True

    def __init__(self, path: Path, settings: Mcp, reviewed: Mapping[str, Definition]) -> None:
        super().__init__(path.name, reviewed)
        self.settings = settings
        self.folder = path.parent
        self._sessions: list[Session] = []

    def _open(self) -> None:
        self._session()

    async def _close(self) -> None:
        sessions, self._sessions = self._sessions, []
        await asyncio.shield(asyncio.gather(*(session.close() for session in sessions)))

    def _session(self) -> Session:
        if not self._sessions or self._sessions[-1].retired:
            closing = [session for session in self._sessions if not session.task.done()]
            self._sessions = [*closing, Session(self.settings, self.folder, self.credentials)]
        return self._sessions[-1]

    async def _live_session(self, max_age: float) -> tuple[Session, Listing]:
        session = self._session()
        try:
            return session, await session.listing(max_age)
        except Unreachable:
            if not session.was_ready or self._not_ready:
                raise
        session = self._session()  # the last one died while idle
        return session, await session.listing(max_age)

    async def _recent_listing(self) -> Listing | None:
        with suppress(Unreachable, TimeoutError):
            async with asyncio.timeout(_HOLD_SECONDS):
                return (await self._live_session(FRESH_SECONDS))[1]
        return None

    async def _send(self, request: Request) -> Reply:
        # A write is preceded by a listing. It shows that the server lives and has not drifted, at the
        # last moment when we can still say "never sent". It gets half the time, so that we do say it.
        try:
            async with asyncio.timeout(request.seconds / 2):
                session, listing = await self._live_session(0 if request.write else FRESH_SECONDS)
        except Unreachable as error:
            raise never_sent(str(error)) from None
        except TimeoutError:
            raise never_sent("The MCP server is not ready yet.") from None
        if drift := self._drift(request.name, listing):
            raise never_sent(drift)
        try:
            result = await session.call(request.name, request.args, request.seconds)
        except Exception as error:
            code = Code.UNCERTAIN if request.write else Code.DEPENDENCY_UNAVAILABLE
            raise ToolError(code, self._quote(f"The MCP server gave no result: {describe(error)}.")) from None
        if result.is_error:
            raise self._failure(request, _said(result))
        reply = _reply(result, listing.result_schemas.get(request.name))
        request.expected.require_success(reply, self._quote)
        return replace(reply, body=with_files(reply.body, result))

    def _failure(self, request: Request, text: str) -> ToolError:
        """MCP reports bad arguments and a crash halfway alike. Only the file can tell them apart."""
        message = self._quote(text) or "The tool reported an error."
        if code := request.expected.code_for(text):
            return NamedError(code, message, reason="tool_error")
        unknown = Code.UNCERTAIN if request.write else Code.BUSINESS_RULE_FAILED
        return ToolError(unknown, message, reason="tool_error")

    def _quote(self, text: str) -> str:
        return clip(self.credentials.blank(text), 2_000)


def _reply(result: CallToolResult, schema: JsonObject | None) -> Reply:
    structured, said = result.structured_content, _said(result)
    flaw = None
    if schema and (structured is None or not conforms(structured, schema)):
        flaw = "it does not fit the output schema that the tool declares"
    reply = partial(Reply, raw=said if structured is None else f"{said} {compact(structured)}", flaw=flaw)
    match structured, _contents(result):
        case {"result": str(text), **others}, _ if not others:  # how the SDKs wrap a tool's plain text
            return reply(body=structured, text=text)
        case None, [str(text)]:
            return (
                reply(body={"text": text}, text=text)
                if (value := _parsed(text)) is None
                else reply(body=value)
            )
        case None, contents:
            return reply(body={"content": contents}, text=said or None)
        case _:
            return reply(body=structured)


def _parsed(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(value := loads(text), dict | list):
            return value
    return None


def _said(result: CallToolResult) -> str:
    return " ".join(part for part in _contents(result) if isinstance(part, str))


def _contents(result: CallToolResult) -> list[Json]:
    """Text as it is. Of images and other bytes, only what they are."""
    found: list[Json] = []
    for block in result.content:
        part = block.resource if isinstance(block, EmbeddedResource) else block
        if isinstance(part, TextContent | TextResourceContents):
            found.append(part.text)
        else:
            found.append(
                part.model_dump(mode="json", include={"type", "mime_type", "uri", "name"}, exclude_none=True)
            )
    return found
