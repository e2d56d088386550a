"""One HTTP request, with its outcome told in our codes. Doubt is never reported as "no effect"."""

import math
import re
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Literal, overload
from urllib.parse import unquote

import httpx

from counterfoil.core import limits
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.files import FILE_BYTES, File
from counterfoil.core.redaction import Secrets
from counterfoil.core.values import Json, JsonObject, clip, loads
from counterfoil.tools.replies import Expectations, NamedError, Reply, Success

CREDENTIAL_NAME = re.compile(
    r"(?<![a-z])(?:auth|authorization|cookie|credentials?|(?<!idempotency[-_])key|pat|pwd|sig)$"
    r"|(?:apikey|password|passwd|secret|token)$",
    re.IGNORECASE,
)
KEY_NAME = re.compile(r"idempoten(?:cy|ce|t)(?:[-_]?(?:key|token|id))?$|paypal-request-id$", re.IGNORECASE)

TEXT_MEDIA = re.compile(r"^$|^text/|[/+]xml|yaml|json")
# A reply that is a file is only described, or is kept, or is kept and is what was asked for.
Files = Literal["described", "kept", "expected"]

_STILL_RUNNING = re.compile(r"idempoten|in.(?:progress|flight)|processing|outstanding", re.IGNORECASE)
_KEY_IN_USE = re.compile(
    r"idempoten|in.(?:progress|flight)|already.(?:been.)?processed|duplicate.request", re.I
)
_REPLAY_HEADER = re.compile(r"idempoten.*(?:replay|status|cache)")
_DOCUMENT = re.compile(r"^(?:image|audio|video)/|/(?:pdf|zip|gzip)")
_WEB_PAGE = re.compile(r"\s*<(?:!doctype html|html|head|body)", re.IGNORECASE)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)
_MOST_REDIRECTS = 5
_QUOTED_BYTES = 1_000
# The statuses that say that a request was not carried out. Any other leaves a write in doubt.
REFUSING_STATUSES = {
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
} | dict.fromkeys(
    (402, 405, 406, 407, 411, 414, 415, 416, 417, 421, 426, 431, 451), Code.BUSINESS_RULE_FAILED
)


@overload
def http_call(
    client: httpx.AsyncClient,
    method: str,
    url: str,
    *,
    write: bool | None = None,
    keyed: bool = False,
    success: Success | None = None,
    pending: JsonObject | None = None,
    reference: str | None = None,
    errors: Mapping[str, str] | None = None,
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
    success: Success | None = None,
    pending: JsonObject | None = None,
    reference: str | None = None,
    errors: Mapping[str, str] | None = None,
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
    success: Success | None = None,
    pending: JsonObject | None = None,
    reference: str | None = None,
    errors: Mapping[str, str] | None = None,
    redact: Callable[[str], str] = str,
    **request: Any,
) -> Json:
    """Send one request and return its JSON, or raise the `ToolError` that the outcome calls for.

    Await it if the client is async. `request` is httpx's: `json=`, `data=`, `params=`, `headers=`...
    Every method but GET, HEAD and OPTIONS counts as a write, unless `write` says otherwise. Pass
    `keyed=True` if the idempotency key travels anywhere but in an `Idempotency-Key` header.
    `success` gives the fields of a successful reply with their values, or is a function that returns True
    for one. `errors` gives words of the service's refusals with their codes. A write whose reply is
    recognised as neither is uncertain. `redact` is applied to a reply before an error quotes it.

    A financial tool whose write is only accepted, as by a 202, ends as pending whatever it returns, unless
    it polls with this function until the write is final. `pending` gives other fields and values that mean
    so, and `reference` the field that names the write, if that is not its `id` or `Location`.
    """
    built = client.build_request(method, url, **request)
    expected = Expectations(
        write=built.method not in ("GET", "HEAD", "OPTIONS") if write is None else write,
        success=success,
        pending=pending or {},
        reference=reference,
        errors=errors or {},
        sent=[
            request.get("json"),
            _as_text(request.get("data") or request.get("content")),
            unquote(str(built.url)),
        ],
        action=action_of(built.method, built.url.path),
    )
    exchange = Exchange(built, expected, keyed=keyed, redact=redact)
    if isinstance(client, httpx.Client):
        return exchange.run(client).body

    async def body() -> Json:
        return (await exchange.run_async(client)).body

    return body()


def _as_text(body: object) -> Json:
    return (
        {name: str(value) for name, value in body.items()} if isinstance(body, Mapping) else str(body or "")
    )


def action_of(method: str, path: str) -> str:
    """Words for what a request asks to have done."""
    return "cancel void" if method == "DELETE" else path.rstrip("/").rpartition("/")[2]


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)


class Exchange:
    """One request, and the redirects that it may follow. Running it gives a good reply, or a `ToolError`."""

    def __init__(
        self,
        request: httpx.Request,
        expected: Expectations,
        *,
        keyed: bool,
        redact: Callable[[str], str],
        files: Files = "described",
    ) -> None:
        self.request = request
        self.expected = expected
        self.write = expected.write
        self.keyed = keyed or any(map(KEY_NAME.search, request.headers))
        self.redact = redact
        self.files = files
        self.most_bytes = limits.RESULT_BYTES
        self.file: File | None = None
        self.redirects = 0
        self.body = bytearray()

    def run(self, client: httpx.Client) -> Reply:
        with self._transport_faults():
            while True:
                with closing(client.send(self.request, stream=True, follow_redirects=False)) as response:
                    if self._follows(response):
                        continue
                    self._make_room(response)
                    for chunk in response.iter_bytes():
                        if not self._has_room_after(chunk):
                            break
                    return self._outcome(response)

    async def run_async(self, client: httpx.AsyncClient) -> Reply:
        with self._transport_faults():
            while True:
                response = await client.send(self.request, stream=True, follow_redirects=False)
                async with aclosing(response):
                    if self._follows(response):
                        continue
                    self._make_room(response)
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
        if not same_origin(target.url, self.request.url):
            return False
        self.request = target
        self.redirects += 1
        return True

    def _is_file(self, response: httpx.Response) -> bool:
        """Where a file is expected, JSON or a web page is likely a refusal, unless it is an attachment.

        For a write any text may be one, and must be read for what it says.
        """
        media = response.headers.get("content-type", "").lower()
        if self.files == "described" or not response.is_success:
            return False
        if self.files == "kept":
            return not TEXT_MEDIA.search(media)
        is_attached = response.headers.get("content-disposition", "").lower().startswith("attachment")
        return is_attached or not (TEXT_MEDIA.search(media) if self.write else re.search("json|html", media))

    def _make_room(self, response: httpx.Response) -> None:
        self.most_bytes = FILE_BYTES if self._is_file(response) else limits.RESULT_BYTES

    def _file(self, response: httpx.Response, media: str) -> File:
        header = Message()
        header["content-disposition"] = response.headers.get("content-disposition", "")
        name = header.get_filename() or self.request.url.path.rstrip("/")
        data = bytes(self.body)
        if TEXT_MEDIA.search(media):  # in other bytes a match is chance, and blanking it would break the file
            data = self.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return File(data, name=self.redact(name), media_type=media)

    def _has_room_after(self, chunk: bytes) -> bool:
        self.body += chunk
        return len(self.body) <= self.most_bytes

    def _outcome(self, response: httpx.Response) -> Reply:
        status = response.status_code
        text = self.body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
        if response.is_success:
            reply = self._reply(response, text)
            self.expected.require_success(reply, self._quote)
            return replace(reply, body=reply.body | {"file": self.file}) if self.file else reply
        if status < 400:  # a back end may well do a write and then redirect to its result
            code = Code.UNCERTAIN if self.write else Code.BUSINESS_RULE_FAILED
            raise ToolError(code, f"HTTP {status}: the redirect was not followed.", reason=f"http_{status}")
        raise self._error(response, text)

    def _error(self, response: httpx.Response, text: str) -> ToolError:
        status = response.status_code
        message = f"HTTP {status}: {self._quote(text) or response.reason_phrase}"
        details: dict[str, Any] = {"reason": f"http_{status}", "retry_after": retry_after(response.headers)}
        resend_is_useless = response.headers.get("stripe-should-retry", "").lower() == "false"
        if resend_is_useless:
            details["retryable"] = False
        if named := self.expected.code_for(message):
            return NamedError(named, message, **details)
        if status in REFUSING_STATUSES and not self._first_try_may_be_running(status, text):
            return ToolError(REFUSING_STATUSES[status], message, **details)
        if not self.write and status < 499 and status != 408:
            return ToolError(Code.BUSINESS_RULE_FAILED, message, **details)
        # A back end that keeps a failure under the key may finish the work itself, at any time.
        if self.write and (_is_replay(response) or resend_is_useless):
            details["may_land_later"] = True
        return self._doubt(message, **details)

    def _first_try_may_be_running(self, status: int, text: str) -> bool:
        if status == 409:
            return self.write and bool(self.keyed or _STILL_RUNNING.search(text))
        return self.write and self.keyed and status in (400, 422) and bool(_KEY_IN_USE.search(text))

    def _reply(self, response: httpx.Response, text: str) -> Reply:
        status, media = response.status_code, response.headers.get("content-type", "").lower()
        if len(self.body) > self.most_bytes:
            problem = f"The reply is over {self.most_bytes:,} bytes"
            if self.write:
                raise self._doubt(f"{problem}, so whether it tells of success was not read.")
            raise ToolError(Code.BUSINESS_RULE_FAILED, f"{problem}. Ask for less.", reason="too_large")
        headers = response.headers.copy()
        if "location" in headers:  # it may be stored, as the reference of a pending write
            headers["location"] = self.redact(headers["location"])
        reply = partial(Reply, raw=text, status=status, headers=headers, url=str(self.request.url))
        if not text.strip():
            return reply(body={"status": status})
        described = {"status": status, "content_type": media, "bytes": len(self.body)}
        if self.files == "expected" and self._is_file(response):
            self.file = self._file(response, media)
            return reply(body=described, raw="")
        try:
            body = loads(text)
            return reply(body=body, text=body if isinstance(body, str) else None)
        except (ValueError, RecursionError):
            if "json" in media and not re.search("ndjson|jsonl|json-seq", media):
                raise self._doubt(f"HTTP {status}, but the reply is not the JSON that it claims.") from None
        if TEXT_MEDIA.search(media):
            is_page = "html" in media or _WEB_PAGE.match(text)
            was_asked_for = "html" in self.request.headers.get("accept", "")
            flaw = "it is a web page, perhaps to sign in" if is_page and not was_asked_for else None
            return reply(body={"status": status, "text": text}, text=text, flaw=flaw)
        flaw = f"it is {media}" if self.write and not _DOCUMENT.search(media) else None
        self.file = self._file(response, media) if self._is_file(response) else None
        return reply(body=described, raw="", flaw=None if self.expected.success else flaw)

    def _doubt(self, message: str, **details: Any) -> ToolError:
        return ToolError(Code.UNCERTAIN if self.write else Code.DEPENDENCY_UNAVAILABLE, message, **details)

    def _quote(self, text: str) -> str:
        """Services like to echo a key that they reject."""
        sent = (*self.request.headers.items(), *self.request.url.params.multi_items())
        keys = (value.rpartition(" ")[2] for name, value in sent if CREDENTIAL_NAME.search(name))
        text = Secrets(keys, label="[credential]").blank(self.redact(text))
        return " ".join(clip(text, _QUOTED_BYTES).split())


def _is_replay(response: httpx.Response) -> bool:
    """Whether the reply is one that the back end had stored under the key."""
    return any(
        _REPLAY_HEADER.search(name) and value.strip('"').lower() in ("true", "1", "replayed", "hit")
        for name, value in response.headers.items()
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait, whether the header gives those or a date."""
    value = headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            when = parsedate_to_datetime(value)
        except (ValueError, OverflowError):
            return None
        seconds = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(seconds, 0) if math.isfinite(seconds) else None
