"""One HTTP request, with its outcome told in our codes. Doubt is never reported as "no effect"."""

import math
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing, closing, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, overload

import httpx

from counterfoil.core import limits
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.redaction import Secrets
from counterfoil.core.values import Json, clip, loads

CREDENTIAL_NAME = re.compile(
    r"(?<![a-z])(?:auth|authorization|cookie|credentials?|(?<!idempotency[-_])key|pat|pwd|sig)$"
    r"|(?:apikey|password|passwd|secret|token)$",
    re.IGNORECASE,
)
KEY_NAME = re.compile(r"idempoten(?:cy|ce|t)(?:[-_]?(?:key|token|id))?$|paypal-request-id$", re.IGNORECASE)

_STILL_RUNNING = re.compile(r"idempoten|in.(?:progress|flight)|processing|outstanding", re.IGNORECASE)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)
_MOST_REDIRECTS = 5
_QUOTED_BYTES = 1_000
_REFUSALS = {
    400: Code.INVALID_ARGUMENTS,
    401: Code.NOT_AUTHORIZED,
    403: Code.NOT_AUTHORIZED,
    404: Code.NOT_FOUND,
    409: Code.PRECONDITION_FAILED,
    410: Code.NOT_FOUND,
    412: Code.PRECONDITION_FAILED,
    413: Code.INVALID_ARGUMENTS,
    422: Code.INVALID_ARGUMENTS,
    423: Code.PRECONDITION_FAILED,
    425: Code.RATE_LIMITED,
    428: Code.PRECONDITION_FAILED,
    429: Code.RATE_LIMITED,
}


@overload
def http_call(
    client: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    write: bool | None = None,
    keyed: bool = False,
    redact: Callable[[str], str] = str,
    **request: Any,
) -> Coroutine[None, None, Json]: ...
@overload
def http_call(
    client: httpx.Client,
    method: str,
    url: str,
    *,
    write: bool | None = None,
    keyed: bool = False,
    redact: Callable[[str], str] = str,
    **request: Any,
) -> Json: ...
def http_call(
    client: httpx.AsyncClient | httpx.Client,
    method: str,
    url: str,
    *,
    write: bool | None = None,
    keyed: bool = False,
    redact: Callable[[str], str] = str,
    **request: Any,
) -> Json:
    """Send one request and return its JSON, or raise the `ToolError` that the outcome calls for.

    Await it if the client is async. `request` is httpx's: `json=`, `data=`, `params=`, `headers=`...
    Every method but GET, HEAD and OPTIONS counts as a write, unless `write` says otherwise. Pass
    `keyed=True` if the idempotency key travels anywhere but in an `Idempotency-Key` header.
    `redact` is applied to a reply before an error quotes it.
    """
    built = client.build_request(method, url, **request)
    exchange = _Exchange(
        built,
        write=built.method not in ("GET", "HEAD", "OPTIONS") if write is None else write,
        keyed=keyed or any(map(KEY_NAME.search, built.headers)),
        redact=redact,
    )
    return exchange.run_async(client) if isinstance(client, httpx.AsyncClient) else exchange.run(client)


class _Exchange:
    def __init__(self, request: httpx.Request, *, write: bool, keyed: bool, redact: Callable[[str], str]):
        self.request = request
        self.write = write
        self.keyed = keyed
        self.redact = redact
        self.redirects = 0
        self.body = bytearray()

    def run(self, client: httpx.Client) -> Json:
        with self._transport_faults():
            while True:
                with closing(client.send(self.request, stream=True, follow_redirects=False)) as response:
                    if self._follows(response):
                        continue
                    for chunk in response.iter_bytes():
                        if not self._has_room_after(chunk):
                            break
                    return self._outcome(response)

    async def run_async(self, client: httpx.AsyncClient) -> Json:
        with self._transport_faults():
            while True:
                response = await client.send(self.request, stream=True, follow_redirects=False)
                async with aclosing(response):
                    if self._follows(response):
                        continue
                    async for chunk in response.aiter_bytes():
                        if not self._has_room_after(chunk):
                            break
                    return self._outcome(response)

    @contextmanager
    def _transport_faults(self) -> Iterator[None]:
        # Only the kind of fault is told: its text can quote a header or the URL.
        try:
            yield
        except _NEVER_SENT as error:
            message = f"The service could not be reached ({type(error).__name__}). Nothing was sent."
            raise ToolError(Code.DEPENDENCY_UNAVAILABLE, message, applied=False) from None
        except httpx.RequestError as error:
            raise self._doubt(f"The service gave no complete answer ({type(error).__name__}).") from None

    def _follows(self, response: httpx.Response) -> bool:
        """Only a read follows a redirect, and only within the origin that its credentials are for."""
        target = response.next_request
        if self.write or target is None or self.redirects == _MOST_REDIRECTS:
            return False
        if (target.url.scheme, target.url.netloc) != (self.request.url.scheme, self.request.url.netloc):
            return False
        self.request = target
        self.redirects += 1
        return True

    def _has_room_after(self, chunk: bytes) -> bool:
        self.body += chunk
        return len(self.body) <= limits.RESULT_BYTES

    def _outcome(self, response: httpx.Response) -> Json:
        status = response.status_code
        text = self.body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
        if response.is_success:
            return self._result(status, response.headers.get("content-type", "").lower(), text)
        if status < 400:  # a back end may well do a write and then redirect to its result
            code = Code.UNCERTAIN if self.write else Code.BUSINESS_RULE_FAILED
            raise ToolError(code, f"HTTP {status}: the redirect was not followed.", reason=f"http_{status}")
        message, wait = (
            f"HTTP {status}: {self._quote(text) or response.reason_phrase}",
            _retry_after(response),
        )
        first_try_may_be_running = (
            status == 409 and self.write and (self.keyed or _STILL_RUNNING.search(text))
        )
        if status in (408, 499) or status >= 500 or first_try_may_be_running:
            raise self._doubt(message, reason=f"http_{status}", retry_after=wait)
        code = _REFUSALS.get(status, Code.BUSINESS_RULE_FAILED)
        raise ToolError(code, message, reason=f"http_{status}", retry_after=wait)

    def _result(self, status: int, media: str, text: str) -> Json:
        if len(self.body) > limits.RESULT_BYTES:
            problem = f"The reply is over {limits.RESULT_BYTES:,} bytes."
            if self.write:
                return {"status": status, "note": problem}
            raise ToolError(Code.BUSINESS_RULE_FAILED, f"{problem} Ask for less.", reason="too_large")
        if not text.strip():
            return {"status": status}
        try:
            return loads(text)
        except (ValueError, RecursionError):
            if "json" in media and not re.search("ndjson|jsonl|json-seq", media):
                raise self._doubt(f"HTTP {status}, but the reply is not the JSON that it claims.") from None
        if re.search(r"^$|^text/|xml|yaml|json", media):
            return {"status": status, "text": text}
        return {"status": status, "content_type": media, "bytes": len(self.body)}

    def _doubt(self, message: str, **details: Any) -> ToolError:
        return ToolError(Code.UNCERTAIN if self.write else Code.DEPENDENCY_UNAVAILABLE, message, **details)

    def _quote(self, text: str) -> str:
        """Services like to echo a key that they reject."""
        sent = (*self.request.headers.items(), *self.request.url.params.multi_items())
        keys = (value.rpartition(" ")[2] for name, value in sent if CREDENTIAL_NAME.search(name))
        text = Secrets(keys, label="[credential]").blank(self.redact(text))
        return " ".join(clip(text, _QUOTED_BYTES).split())


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            when = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        seconds = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(seconds, 0) if math.isfinite(seconds) else None
