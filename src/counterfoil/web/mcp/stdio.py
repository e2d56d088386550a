"""A gateway on standard input and output, for clients that can only start a program.

Each line is posted to the gateway's HTTP endpoint as it came, so no number is rounded on the way. This
process holds a token and nothing else: whoever can read its environment gains no more than its user has.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp import types
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value

from counterfoil.core.values import JsonObject
from counterfoil.web.paths import is_loopback

_TIMEOUT = httpx2.Timeout(10, read=400)  # longer than the longest that a call is held


async def bridge(url: str, token: str) -> None:
    """Runs until standard input ends, and what was asked has been answered."""
    headers = {
        "authorization": f"Bearer {token}",
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
    }
    # A proxy would be handed the token in the clear, since loopback has no TLS.
    http = httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT, trust_env=not is_loopback(url))
    relay = _Relay(http, url)
    async with http, asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            if line.strip():
                relay.take(line, tasks)


class _Relay:
    def __init__(self, http: httpx2.AsyncClient, url: str) -> None:
        self._http, self._url = http, url
        self._agreed_version: Any = None  # by a handshake
        self._open: dict[str, asyncio.Task[None]] = {}

    def take(self, line: bytes, tasks: asyncio.TaskGroup) -> None:
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            _fail(None, types.PARSE_ERROR, "Each line must be one JSON-RPC message.")
            return
        match message:
            case types.JSONRPCRequest():
                name = repr(message.id)
                self._open[name] = tasks.create_task(self._ask(message, line))
                self._open[name].add_done_callback(lambda _: self._open.pop(name, None))
            # The endpoint keeps no state, so it has no use for any other message.
            case types.JSONRPCNotification(method="notifications/cancelled", params={"requestId": id}):
                if asking := self._open.get(repr(id)):
                    asking.cancel()

    async def _ask(self, request: types.JSONRPCRequest, line: bytes) -> None:
        try:
            async for text in self._post(request, line):
                reply = json.loads(text)
                if "error" in reply:  # one from before the body was read has no id
                    return _write(json.dumps(reply | {"id": request.id}))
                if request.method == "initialize":
                    self._agreed_version = reply["result"]["protocolVersion"]
                if "result" in reply or "method" in reply:
                    _write(text)
                if "result" in reply:
                    return None
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            problem = f"Nothing was sent: {self._url} does not answer. Start it, or set COUNTERFOIL_WEB_URL."
            return _fail(request.id, types.INTERNAL_ERROR, problem)
        except (httpx2.HTTPError, ValueError, TypeError, KeyError):
            pass  # said below, as for a stream that just ends
        problem = (
            f"No answer came from {self._url}, so the outcome is not known. Send the very same call again."
        )
        return _fail(request.id, types.INTERNAL_ERROR, problem)

    async def _post(self, request: types.JSONRPCRequest, line: bytes) -> AsyncIterator[str]:
        headers = self._routing_headers(request.method, request.params or {})
        async with self._http.stream("POST", self._url, content=line, headers=headers) as response:
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield event.data
            else:
                yield (await response.aread()).decode()

    def _routing_headers(self, method: str, params: JsonObject) -> dict[str, str]:
        """The parts of a message that Streamable HTTP repeats in headers."""
        meta = params.get("_meta")
        stated = meta.get(types.PROTOCOL_VERSION_META_KEY) if isinstance(meta, dict) else None
        headers = {
            "mcp-protocol-version": stated or self._agreed_version,
            "mcp-method": method,
            "mcp-name": params.get(NAME_BEARING_METHODS.get(method, "taskId")),
        }
        return {name: encode_header_value(text) for name, text in headers.items() if isinstance(text, str)}


def _fail(id: types.RequestId | None, code: int, message: str) -> None:
    _write(json.dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.buffer.flush()
