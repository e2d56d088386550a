"""The official client signs in by itself at a real OpenID Connect provider, given only a gateway's URL."""

import re
import subprocess
from pathlib import Path

import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from counterfoil import Principal
from counterfoil.web.server import serve
from counterfoil.web.settings import WebSettings
from tests.mcp.desk import http, told
from tests.mcp.test_endpoint import LIST, post
from tests.support.needs import needs

CALLBACK = "http://127.0.0.1/callback"  # never fetched


@pytest.fixture
def issuer():
    argv = [needs("node"), Path(__file__).with_name("provider.mjs")]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("issuer "))
        finally:
            server.terminate()


class Person:
    """Fills in the provider's forms, and keeps what the client asks to have kept."""

    tokens = registration = None

    async def sign_in(self, url):
        async with http() as browser:
            page = await browser.get(url)
            while not page.headers.get("location", "").startswith(CALLBACK):
                if page.next_request:
                    page = await browser.send(page.next_request)
                else:
                    prompt = re.search(r'name="prompt" value="(\w+)"', page.text)[1]
                    page = await browser.post(page.url, data={"prompt": prompt, "login": "di"})
        self.sent_back = dict(page.next_request.url.params)

    async def code(self):
        return AuthorizationCodeResult(**self.sent_back)

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.registration

    async def set_client_info(self, registration):
        self.registration = registration


async def test_it_gets_a_token_that_opens_that_gateway_and_no_other(desk, clerk, issuer):
    person, web = Person(), WebSettings(oidc_issuer=issuer, oidc_client_id="inbox")
    about = OAuthClientMetadata(redirect_uris=[CALLBACK], grant_types=["authorization_code"])
    with desk.portal.wrap_async_context_manager(serve(desk.app, desk.stack.settings, web)) as inbox:
        payments, payroll = inbox.gateway_urls
        auth = OAuthClientProvider(payments, about, person, person.sign_in, person.code)
        async with (
            http(auth=auth) as signed,
            Client(streamable_http_client(payments, http_client=signed)) as client,
        ):
            assert told(await client.call_tool("pay", clerk.payment()))["status"] == "succeeded"
        assert (await post(payroll, person.tokens.access_token, LIST)).status_code == 401
    assert desk.bank.requests[-1].principal == Principal("di@example.com", ["clerk"], via="oidc")
    assert clerk.paid == [100]
