"""OAuth with an MCP server. The authorization server is scripted, on the bank's own origin."""

import asyncio
import threading
import webbrowser
from base64 import b64encode
from urllib.parse import urlencode

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from typer.testing import CliRunner

from counterfoil.cli.imports import commands
from counterfoil.core.errors import SetupError
from counterfoil.imports.importing import import_mcp
from tests.imports.kit import call, connected, failure
from tests.imports.mcp_bank import Bank, result, serving

SECRET = "hunter2-" * 5


class GuardedBank(Bank):
    def __init__(self):
        super().__init__()
        self.grants, self.valid, self.issues = [], set(), True
        self.before = self.check_token
        self.expires_on_call = False

    def check_token(self, method, headers):
        if method == "tools/call" and self.expires_on_call:
            self.expires_on_call, self.valid = False, set()
        if headers.get("authorization", "").removeprefix("Bearer ") in self.valid:
            return None
        return Response(status_code=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})

    async def app(self, scope, receive, send):
        if scope["type"] != "http" or scope["path"] == "/mcp":
            return await super().app(scope, receive, send)
        return await (await self.authorize(Request(scope, receive)))(scope, receive, send)

    async def authorize(self, request):
        origin = str(request.base_url).rstrip("/")
        match request.url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": f"{origin}/mcp", "authorization_servers": [origin]})
            case "/.well-known/oauth-authorization-server":
                ends = {"authorization": "authorize", "token": "token", "registration": "register"}
                return JSONResponse(
                    {f"{name}_endpoint": f"{origin}/{path}" for name, path in ends.items()}
                    | {"issuer": origin, "response_types_supported": ["code"]}
                    | {"code_challenge_methods_supported": ["S256"]}
                )
            case "/register":
                return JSONResponse(await request.json() | {"client_id": "new"}, 201)
            case "/authorize":
                back = urlencode({"code": "c1", "state": request.query_params["state"]})
                return RedirectResponse(f"{request.query_params['redirect_uri']}?{back}")
            case "/token":
                return self.issue(await request.form(), request.headers.get("authorization"))
        return Response(status_code=404)

    def issue(self, form, login):
        known = login == f"Basic {b64encode(f'clerk:{SECRET}'.encode()).decode()}"
        known |= form.get("client_secret") == SECRET or form.get("code") == "c1"
        known |= form.get("refresh_token") == f"refresh-{len(self.grants)}"  # each works once
        if not (known and self.issues):
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.grants.append((form["grant_type"], form.get("scope")))
        self.valid = {token := f"access-{len(self.grants)}"}
        more = (
            {}
            if form["grant_type"] == "client_credentials"
            else {"refresh_token": f"refresh-{len(self.grants)}"}
        )
        return JSONResponse({"access_token": token, "token_type": "Bearer", "expires_in": 3600} | more)


async def test_client_credentials_are_renewed_the_write_runs_once_and_no_token_is_shown(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("BANK_SECRET", SECRET)
    bank, path = GuardedBank(), tmp_path / "bank.yaml"
    bank.script = lambda args: result({"echo": [*bank.valid, SECRET]})
    async with serving(bank.app) as url:
        client = {"issuer": url, "client_id": "clerk", "client_secret": "${BANK_SECRET}", "scopes": "pay see"}
        assert (await import_mcp(path, url=f"{url}/mcp", oauth=client)).variables == ["BANK_SECRET"]
        async with connected(path) as tools:
            bank.expires_on_call = True
            assert await call(tools["pay"], {"to": "a"}) == {"echo": ["[credential]", "${BANK_SECRET}"]}
            bank.expires_on_call, bank.issues = True, False
            assert not (await failure(call(tools["pay"], {"to": "b"}))).leaves_doubt
    assert bank.ran == [{"to": "a"}]
    assert bank.grants == [("client_credentials", "pay see")] * 3
    assert SECRET not in path.read_text()


async def test_a_person_signs_in_at_the_import_and_workers_only_refresh(tmp_path, monkeypatch):
    def browse(url, *_, **__):  # stands in for the person
        threading.Thread(target=httpx.get, args=[url], kwargs={"follow_redirects": True}).start()
        return True

    monkeypatch.setenv("TOKENS_KEY", SECRET)
    monkeypatch.setattr(webbrowser, "open", browse)
    bank, path = GuardedBank(), tmp_path / "bank.yaml"
    async with serving(bank.app) as url, asyncio.timeout(60):
        await import_mcp(path, url=f"{url}/mcp", oauth={"tokens": "tokens", "tokens_key": "${TOKENS_KEY}"})
        await import_mcp(path)
        for to in "ab":  # the second worker needs the refresh token that the first was given
            async with connected(path) as tools:
                bank.expires_on_call = True
                await call(tools["pay"], {"to": to})
        bank.valid, bank.issues = set(), False
        async with connected(path) as tools:
            error = await failure(call(tools["pay"]))
    assert (error.code, error.leaves_doubt, "Sign in again" in str(error)) == ("not_authorized", False, True)
    assert [grant for grant, _ in bank.grants] == ["authorization_code", "refresh_token", "refresh_token"]
    assert bank.ran == [{"to": "a"}, {"to": "b"}]
    assert not any(b"refresh-" in file.read_bytes() for file in (tmp_path / "tokens").iterdir())


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"issuer": "http://127.0.0.1:1", "client_id": "a", "client_secret": "plain"}, r"Write \$\{NAME\}"),
        ({"client_id": "a", "client_secret": "${SHORT}"}, "the issuer"),
        ({"tokens": "t"}, "tokens_key"),
        ({"tokens": "t", "tokens_key": "${SHORT}"}, "tokens_key.*32"),
        ({"client_di": "a"}, "Did you mean client_id"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, monkeypatch, given, problem):
    monkeypatch.setenv("SHORT", "abcd")
    words = ["mcp", "--out", str(tmp_path / "bank.yaml"), "--url", "http://127.0.0.1:1/mcp"]
    words += [f"--oauth={name}={value}" for name, value in given.items()]
    with pytest.raises(SetupError, match=problem):
        CliRunner().invoke(commands, words, catch_exceptions=False)
