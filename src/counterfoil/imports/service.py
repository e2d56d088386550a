"""Calls to an HTTP service that an OpenAPI file describes."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Mapping
from contextvars import Context
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.parse import urlencode
from uuid import uuid4

import httpx

from counterfoil.core.errors import CounterfoilError, SetupError
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.values import visible
from counterfoil.imports.contract_file import Definition, OpenApi
from counterfoil.imports.encoding import encode
from counterfoil.imports.openapi import Spec, fetch
from counterfoil.imports.server import Listing, Request, Server, never_sent
from counterfoil.tools.http import Exchange, same_origin
from counterfoil.tools.replies import Reply

log = logging.getLogger(__name__)

FRESH_SECONDS = 60.0
_UNREAD_SECONDS = 2.0
_FIRST_CHECK_SECONDS = 30.0
_LATER_CHECK_SECONDS = 1.0


class Service(Server):
    def __init__(self, path: Path, settings: OpenApi, reviewed: Mapping[str, Definition]) -> None:
        super().__init__(path.name, reviewed)
        self.settings = settings
        self.folder = path.parent
        self._listing: Listing | None = None
        self._spec_digest = b""
        self._fault = "It is still being read."

    def _open(self) -> None:
        self._headers = self.credentials.headers(self.settings.headers)
        self._query = self.credentials.expand_all(self.settings.query)
        self._url = self.credentials.expand(self.settings.url).rstrip("/")
        self.credentials.expand(self.settings.spec or "")  # to hide its credential in httpx's log
        try:
            url = httpx.URL(self._url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
            raise SetupError("openapi.url is not an http(s) address without a query. Correct it.")
        self._client = httpx.AsyncClient(
            # One principal's cookies must not go out with another's call.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # Servers drop idle connections after a few seconds; a write on one would end uncertain.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
        )
        self._check(_FIRST_CHECK_SECONDS)

    async def _close(self) -> None:
        self._checking.cancel()
        await self._client.aclose()

    def _check(self, patience: float) -> None:
        self._checked_at = time.monotonic()
        self._wait_until = self._checked_at + patience
        self._checking = asyncio.create_task(asyncio.to_thread(self._read_spec), context=Context())

    def _read_spec(self) -> None:
        if not (spec := self.settings.spec):
            return
        try:
            raw = fetch(spec, self.folder)
            if (found := hashlib.sha256(raw).digest()) != self._spec_digest:
                self._listing = Spec(raw, spec).listing(list(self.reviewed))
                self._spec_digest = found
        except CounterfoilError as error:
            self._fault = visible(str(error))
            log.warning("%s cannot be checked for drift. %s", self.file_name, self._fault)

    async def hold(self, tool: str) -> str | None:
        held = await super().hold(tool)
        if not held and self.settings.spec and self._listing is None:
            return (
                f"{self.file_name} cannot be checked for drift. {self._fault} "
                "To do without the check, delete `spec:` and restart the worker."
            )
        return held

    async def _recent_listing(self) -> Listing | None:
        max_age = FRESH_SECONDS if self._listing else _UNREAD_SECONDS
        if self._checking.done() and time.monotonic() - self._checked_at >= max_age:
            self._check(_LATER_CHECK_SECONDS)
        if not self._checking.done():
            await asyncio.wait([self._checking], timeout=max(self._wait_until - time.monotonic(), 0))
        return self._listing

    async def _send(self, request: Request) -> Reply:
        if drift := self._drift(request.name, self._listing):
            raise never_sent(drift)
        route = self.reviewed[request.name].http
        assert route
        encoded = encode(route, request.args, slashes=self.settings.slashes_in_paths)
        headers = httpx.Headers({"Accept": "application/json, */*;q=0.1"} | encoded.headers)
        headers.update(self._headers)
        if encoded.cookies:
            headers["Cookie"] = "; ".join([*headers.get_list("Cookie"), *encoded.cookies])
        key_header = route.key_header or self.settings.idempotency_header
        if key_header and request.write:
            headers[key_header] = request.key
        elif route.key_header:  # a read that serves as a hook must not use up the write's key
            headers[route.key_header] = str(uuid4())
        query = urlencode(
            [*(pair for pair in encoded.query if pair[0] not in self._query), *self._query.items()]
        )
        url = self._url + encoded.path + (f"?{query}" if query else "")
        try:
            built = self._client.build_request(
                route.method,
                self._next_page(request.url) if request.url else url,
                headers=headers,
                content=encoded.body,
                # Connecting gives up well before the deadline, while "never sent" can still be said.
                timeout=httpx.Timeout(request.seconds, connect=request.seconds / 3),
            )
        except httpx.InvalidURL:
            raise ToolError(
                Code.INVALID_ARGUMENTS, "The arguments make the URL too long. Send less."
            ) from None
        keyed = request.keyed or bool(key_header)
        exchange = Exchange(built, request.expected, keyed=keyed, redact=self.credentials.blank)
        return await exchange.run_async(self._client)

    def _next_page(self, link: str) -> httpx.URL:
        """The address that a reply gave, if our credentials may go there."""
        url = httpx.URL(link)
        ours = httpx.URL(self._url)
        if not same_origin(url, ours) or url.userinfo not in (b"", ours.userinfo):
            raise ToolError(
                Code.BUSINESS_RULE_FAILED, "The next page is at another origin, and was not asked for."
            )
        return url.copy_merge_params(self._query) if self._query else url
