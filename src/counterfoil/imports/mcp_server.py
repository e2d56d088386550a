"""Calls to an MCP server, over one shared session that is replaced when it fails."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mcp_types import CallToolResult, EmbeddedResource, TextContent, TextResourceContents

from counterfoil.core.failures import Code, ToolError
from counterfoil.core.values import Json, clip, loads
from counterfoil.imports.contract_file import Definition, Mcp
from counterfoil.imports.mcp_session import Session, Unreachable, describe
from counterfoil.imports.server import Listing, Request, Server, never_sent

FRESH_SECONDS = 2.0
_HOLD_SECONDS = 5.0


class McpServer(Server):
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

    async def _send(self, request: Request) -> Json:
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
            raise self._failure(request, " ".join(map(str, _contents(result))))
        return _value(result)

    def _failure(self, request: Request, text: str) -> ToolError:
        """MCP reports bad arguments and a crash halfway alike. Only the file can tell them apart."""
        unknown = Code.UNCERTAIN if request.write else Code.BUSINESS_RULE_FAILED
        code = next((code for words, code in request.errors.items() if words in text), unknown)
        return ToolError(code, self._quote(text) or "The tool reported an error.", reason="tool_error")

    def _quote(self, text: str) -> str:
        return clip(self.credentials.blank(text), 2_000)


def _value(result: CallToolResult) -> Json:
    if result.structured_content is not None:
        return result.structured_content
    match contents := _contents(result):
        case [str(text)]:
            with suppress(ValueError, RecursionError):
                if isinstance(value := loads(text), dict | list):
                    return value
            return {"text": text}
        case _:
            return {"content": contents}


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
