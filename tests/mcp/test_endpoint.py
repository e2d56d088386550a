"""Plain HTTP to the endpoint: signing in, where a request may come from, bad input, and tasks."""

import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from counterfoil import Principal
from counterfoil.web import credentials
from counterfoil.web.mcp.tasks import EXTENSION
from counterfoil.web.server import serve
from counterfoil.web.settings import WebSettings
from tests.mcp.desk import connect, http, told
from tests.mcp.payments import LARGE
from tests.support.bank import BO, SRE, until
from tests.web.provider import KEY, OTHER_KEY, scripted_provider

VERSION = "2026-07-28"
HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


def message(method, *, tasks=False, **params):
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {EXTENSION: {}} if tasks else {}},
    }
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}


async def post(url, token, body, headers=None):
    sent = HEADERS | ({"authorization": f"Bearer {token}"} if token else {})
    if isinstance(body, dict):
        name = body["params"].get("name") or body["params"].get("taskId")
        sent |= {"mcp-protocol-version": VERSION, "mcp-method": body["method"]} | (
            {"mcp-name": name} if name else {}
        )
        body = json.dumps(body)
    async with http() as web:
        return await web.post(url, content=body, headers=sent | (headers or {}))


def call_text(tool, arguments):
    """A call as a client of the oldest revision would write it."""
    params = f'{{"name":"{tool}","arguments":{arguments}}}'
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}'


def complaint(response):
    return response.status_code, response.json()["error"]["message"]


LIST = message("tools/list")


async def test_only_a_token_that_still_stands_opens_a_gateway(desk, clerk):
    assert (await post(desk.url, clerk.token, LIST)).status_code == 200
    await desk.do(
        desk.client.db.write, lambda tx: credentials.revoke_token(tx, credentials.id_of(clerk.token))
    )
    for token in (None, "cft_wrong", "a.b.c", clerk.token, desk.stack.settings.secret.get_secret_value()):
        refused = await post(desk.url, token, LIST)
        assert refused.status_code == 401 and "counterfoil token create" in complaint(refused)[1]
        assert refused.headers["www-authenticate"].startswith("Bearer")


async def test_a_gateway_that_is_not_for_this_person_answers_like_one_that_does_not_exist(desk):
    token, unknown = (await desk.clerk("intern")).token, f"{desk.site}/mcp/nothing"
    closed = complaint(await post(desk.url, token, LIST))
    assert closed[0] == 404 and closed == complaint(await post(unknown, token, LIST))
    assert complaint(await post(desk.url, None, LIST)) == complaint(await post(unknown, None, LIST))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example"}, 421),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 421),
        ({"host": "["}, 421),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"origin": "null"}, 403),
    ],
    ids=str,
)
async def test_a_request_for_another_host_or_from_another_site_is_refused(desk, clerk, headers, status):
    refused = await post(desk.url, clerk.token, call_text("pay", json.dumps(clerk.payment())), headers)
    assert refused.status_code == status and "COUNTERFOIL_WEB_URL" in complaint(refused)[1]
    assert clerk.paid == []


async def test_a_token_over_its_rate_is_told_when_to_come_back_and_pays_nothing(desk, clerk):
    settings = desk.stack.settings.model_copy(update={"requests_per_second": 0.001})
    with desk.portal.wrap_async_context_manager(serve(desk.app, settings, WebSettings())) as inbox:
        assert (await post(inbox.gateway_urls[0], clerk.token, LIST)).status_code == 200
        refused = await post(
            inbox.gateway_urls[0], clerk.token, call_text("pay", json.dumps(clerk.payment()))
        )
    assert refused.status_code == 429 and int(refused.headers["retry-after"]) > 0
    assert "nothing was done" in complaint(refused)[1] and clerk.paid == []


async def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(desk, clerk):
    body = call_text("pay", json.dumps({"to": "x" * 2_000_000})).encode()

    async def chunks():
        yield body

    for sent in (body, chunks()):
        status, text = complaint(await post(desk.url, clerk.token, sent))
        assert status == 413 and "2,000,000 bytes" in text


@pytest.mark.parametrize(
    "body", ["", "{", "[]", "7", b"\xff", "[" * 100_000, call_text("pay", "[]")], ids=range(7)
)
async def test_what_is_no_request_gets_a_protocol_error(desk, clerk, body):
    response = await post(desk.url, clerk.token, body)
    assert response.status_code < 500 and response.json()["error"]["code"] in (-32700, -32600, -32602)


@pytest.mark.parametrize(
    "arguments",
    ['{"cents":1,"cents":900}', '{"cents":NaN}', '{"cents":1e999999999}', json.dumps({"to": "x" * 300_000})],
    ids=["repeated", "nan", "huge", "long"],
)
async def test_arguments_that_are_in_doubt_or_too_long_are_refused(desk, clerk, arguments):
    before = len(desk.bank.requests)
    result = (await post(desk.url, clerk.token, call_text("pay", arguments))).json()["result"]
    assert (result["isError"], result["structuredContent"]["code"]) == (True, "invalid_arguments")
    assert len(desk.bank.requests) == before


async def test_a_number_keeps_every_digit_on_its_way_in_and_out(desk, clerk):
    digits = "12345678901234567.891"
    result = (await post(desk.url, clerk.token, call_text("rate", f'{{"amount":{digits}}}'))).json()["result"]
    assert result["structuredContent"]["result"]["quotes"][0]["amount"] == digits


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
async def test_each_handshake_revision_is_agreed_to_and_can_pay(desk, clerk, version):
    about = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about})
    assert (await post(desk.url, clerk.token, hello)).json()["result"]["protocolVersion"] == version
    body = call_text("pay", json.dumps(clerk.payment()))
    paid = await post(desk.url, clerk.token, body, {"mcp-protocol-version": version})
    assert (paid.json()["result"]["isError"], clerk.paid) == (False, [100])


async def test_a_server_that_loses_its_database_says_that_it_cannot_tell(desk, clerk, monkeypatch):
    async def unreachable(*args, **keywords):
        raise OSError("db.internal refused the connection")

    monkeypatch.setattr(desk.client, "call_result", unreachable)
    answer = await clerk.call("pay", clerk.payment())
    assert (answer["status"], "db.internal" in str(answer)) == ("uncertain", False)
    monkeypatch.undo()
    assert (await desk.do(desk.client.call_result, answer["call_id"])).state == "succeeded"


# Tasks


async def task_request(clerk, method, tasks=True, **params):
    return (await post(clerk.desk.url, clerk.token, message(method, tasks=tasks, **params))).json()


async def parked_task(clerk):
    task = (await task_request(clerk, "tools/call", name="pay", arguments=clerk.payment(LARGE)))["result"]
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    return task["taskId"], await clerk.item()


async def ended_task(clerk, id):
    async def ended():
        task = (await task_request(clerk, "tasks/get", taskId=id))["result"]
        return task["status"] != "working" and task

    return await until(ended)


async def test_a_task_works_until_its_call_is_approved_and_then_holds_the_result(clerk):
    id, item = await parked_task(clerk)
    task = (await task_request(clerk, "tasks/get", taskId=id))["result"]
    assert task["status"] == "working" and item.id in task["statusMessage"] and "result" not in task
    await task_request(clerk, "tasks/update", taskId=id, inputResponses={"approve": {"action": "accept"}})
    assert (await parked_task(clerk))[0] == id and clerk.paid == []

    await clerk.decide("approve", BO)
    task = await ended_task(clerk, id)
    assert (task["status"], task["result"]["isError"], clerk.paid) == ("completed", False, [LARGE])


async def test_a_task_is_not_completed_while_its_payment_is_pending(desk, clerk):
    task = (await task_request(clerk, "tools/call", name="ach", arguments=clerk.payment()))["result"]
    await desk.do(desk.client.call_result, id := task["taskId"], parked=True)
    task = (await task_request(clerk, "tasks/get", taskId=id))["result"]
    assert task["status"] == "working" and "not final" in task["statusMessage"]
    await desk.do(desk.client.settle, id, succeeded=False, reason="R02", by=Principal("bank", ["settlement"]))
    assert (await ended_task(clerk, id))["result"]["isError"]


async def test_a_rejected_task_holds_an_error_and_a_cancelled_one_is_withdrawn(desk, clerk):
    id, _ = await parked_task(clerk)
    await clerk.decide("reject", BO, reason="No.")
    result = (await ended_task(clerk, id))["result"]
    assert (result["isError"], result["structuredContent"]["code"]) == (True, "approval_rejected")

    other = await desk.clerk()
    id, _ = await parked_task(other)
    assert "result" in await task_request(other, "tasks/cancel", taskId=id)
    assert (await ended_task(other, id))["status"] == "cancelled"
    assert (await other.items(), other.paid, clerk.paid) == ([], [], [])


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
async def test_a_task_is_only_for_its_caller_in_a_request_that_declares_the_extension(desk, clerk, method):
    (id, _), other = await parked_task(clerk), await desk.clerk("clerk", "operator")
    assert (await task_request(clerk, method, tasks=False, taskId=id))["error"]["code"] == -32021
    unknown = await task_request(other, method, taskId="nothing")
    assert unknown["error"]["code"] == -32602 and await task_request(other, method, taskId=id) == unknown
    assert await clerk.item()


# The provider's access tokens


@pytest.fixture(scope="module")
def provider():
    with scripted_provider() as settings:
        yield settings


@pytest.fixture(scope="module")
def resource(desk, provider):
    serving = serve(desk.app, desk.stack.settings, WebSettings(**provider))
    with desk.portal.wrap_async_context_manager(serving) as inbox:
        yield f"{inbox.url}/mcp/payments"


@pytest.fixture
def access_token(provider, resource):
    def make(key=KEY, header=None, **changes):
        claims = {"iss": provider["oidc_issuer"], "aud": resource, "exp": int(time.time()) + 600}
        claims |= {"email": "di@example.com", "email_verified": True, "roles": ["clerk"]} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256", "kid": "1", "typ": "at+jwt"} | (header or {}), claims, key)

    return make


async def test_a_client_finds_the_provider_and_calls_as_the_person_that_its_token_names(
    desk, clerk, provider, resource, access_token
):
    challenge = (await post(resource, None, LIST)).headers["www-authenticate"]
    async with http() as web:
        metadata = (await web.get(challenge.split('resource_metadata="')[1].rstrip('"'))).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (resource, [provider["oidc_issuer"]])

    async with connect(resource, access_token(aud=["another", resource])) as client:
        assert told(await client.call_tool("pay", clerk.payment()))["status"] == "succeeded"
    assert desk.bank.requests[-1].principal == Principal("di@example.com", ["clerk"], via="oidc")
    assert (await post(resource, clerk.token, LIST)).status_code == 200  # ours still work


async def test_an_access_token_is_refused_unless_the_provider_made_it_for_this_gateway(
    desk, resource, access_token
):
    await desk.do(desk.client.revoke, "gone@example.com", by=SRE)
    faulty = {
        "for another gateway": access_token(aud=resource.replace("payments", "payroll")),
        "for a longer name": access_token(aud=f"{resource}2"),
        "an ID token": access_token(aud="inbox"),
        "for nobody": access_token(aud=None),
        "from another issuer": access_token(iss="https://other.example"),
        "expired": access_token(exp=int(time.time()) - 600),
        "without an end": access_token(exp=None),
        "not yet valid": access_token(nbf=int(time.time()) + 600),
        "by another key": access_token(OTHER_KEY),
        "by an unknown key": access_token(OTHER_KEY, {"kid": "2"}),
        "by a shared key": access_token(OctKey.generate_key(), {"alg": "HS256"}),
        "unsigned": f"eyJhbGciOiJub25lIn0.{access_token().split('.')[1]}.",
        "not a token": "W10.W10.W10",
        "of someone revoked": access_token(email="gone@example.com"),
    }
    for why, token in faulty.items():
        refused = await post(resource, token, LIST)
        assert refused.status_code == 401 and "invalid_token" in refused.headers["www-authenticate"], why
    assert "not verified" in complaint(await post(resource, access_token(email_verified=False), LIST))[1]
    assert (await post(resource, access_token(roles=[]), LIST)).status_code == 404
