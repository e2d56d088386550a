"""Counterfoil's HTTP API, as one worker's token sees it. No error quotes the token or the URL."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from counterfoil.core.errors import SetupError
from counterfoil.core.values import JsonObject, loads
from counterfoil.temporal.wire import Subject

_TIMEOUT_SECONDS = 12  # an attempt makes two requests at most
_HOLD_SECONDS = 5  # for which the server may keep a new call's request, so that a quick one needs no second
_ALL_CALLS = 100_000


class Unavailable(Exception):
    """The server is down or busy. The request may have arrived."""

    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unrecognised(Exception):
    """Something else answered, such as a proxy with no server behind it."""


class TurnedDown(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Api:
    def __init__(self, url: str, token: str) -> None:
        self._url, token = url.strip().rstrip("/"), token.strip()
        if not self._url.startswith(("http://", "https://")):
            raise SetupError("The URL must begin with https:// or http://. Give that of `counterfoil serve`.")
        if not (token and token.isascii() and token.isprintable()):
            raise SetupError("The token is empty or garbled. `counterfoil token create` makes one.")
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self._tls = httpx.create_ssl_context()  # the only slow part of building a client

    async def make_call(self, gateway: str, body: str, key: str | None) -> JsonObject:
        path = f"/gateways/{_segment(gateway)}/calls?wait={_HOLD_SECONDS}"
        return await self._ask("POST", path, "state", body=body, key=key)

    async def start_run(self, body: str) -> JsonObject:
        return await self._ask("POST", "/runs", "new", body=body)

    async def show(self, subject: Subject, *, with_calls: bool = False) -> JsonObject:
        match subject.kind:
            case "run":
                path = f"/runs/{_segment(subject.name)}?last_calls={_ALL_CALLS if with_calls else 0}"
                return await self._ask("GET", path, "status")
            case "call":
                call = await self._ask("GET", f"/calls/{_segment(subject.name)}", "state")
                if call["proposed_at"] != subject.proposed_at:
                    raise TurnedDown(404, "The call's id now names another call, as after a restore.")
                return call
            case "key":
                return await self._ask("GET", "/keyed-call", "state", key=subject.name)

    async def cancel(self, run_id: str) -> None:
        await self._ask("POST", f"/runs/{_segment(run_id)}/cancel", None)

    async def withdraw(self, call_id: str) -> None:
        await self._ask("POST", f"/calls/{_segment(call_id)}/withdraw", None)

    async def _ask(
        self, method: str, path: str, field: str | None, *, body: str | None = None, key: str | None = None
    ) -> JsonObject:
        """The reply, if it has `field`: a call comes with a 4xx status unless it has succeeded."""
        headers = httpx.Headers(self._headers | ({"idempotency-key": key} if key else {}), encoding="utf-8")
        try:
            async with httpx.AsyncClient(verify=self._tls, timeout=_TIMEOUT_SECONDS) as client:
                response = await client.request(
                    method, f"{self._url}/api{path}", content=body, headers=headers
                )
        except httpx.RequestError as error:
            raise Unavailable(f"Counterfoil did not answer ({type(error).__name__}).") from None
        status, reply = response.status_code, _json_in(response)
        if status in (408, 429) or status >= 500:
            wait = response.headers.get("retry-after", "")
            raise Unavailable(f"Counterfoil answered {status}.", int(wait) if wait.isdecimal() else 0)
        if (status == 204) if field is None else ("id" in reply and field in reply):
            return dict(reply)
        if response.is_client_error and isinstance(reply.get("detail"), str):
            raise TurnedDown(status, reply["detail"])
        raise Unrecognised(f"An answer with status {status} was not Counterfoil's. Check the plugin's URL.")


def _segment(name: str) -> str:
    """Dots are encoded too, or the client would resolve `..` away."""
    return quote(name, safe="").replace(".", "%2E")


def _json_in(response: httpx.Response) -> Mapping[str, Any]:
    try:
        reply = loads(response.content)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
