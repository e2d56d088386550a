import asyncio
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from counterfoil import http_call
from counterfoil.core import limits
from tests.imports.kit import Recorder, failure, refusing_socket


@pytest.fixture(params=["async", "sync"])
async def send(request):
    # Clients that would follow redirects by themselves, which the helper must overrule.
    settings = {"follow_redirects": True, "verify": False}
    if request.param == "async":
        async with httpx.AsyncClient(**settings) as client:
            yield lambda *args, **more: http_call(client, *args, **more)
    else:
        with httpx.Client(**settings) as client:
            yield lambda *args, **more: asyncio.to_thread(http_call, client, *args, **more)


async def test_a_refusal_has_its_code_and_leaves_no_doubt(send, service):
    codes = {
        400: "invalid_arguments",
        401: "not_authorized",
        402: "business_rule_failed",
        403: "not_authorized",
        404: "not_found",
        409: "precondition_failed",
        422: "invalid_arguments",
        429: "rate_limited",
    }
    for status, code in codes.items():
        service.answers(status, {"error": "No."})
        error = await failure(send("POST", service.url))
        assert (error.code, error.leaves_doubt) == (code, False)
        assert str(error) == f'HTTP {status}: {{"error": "No."}}'


async def test_doubt_is_uncertain_for_a_write_and_retryable_for_a_read(send, service):
    replies = [(500, {}), (503, {}), (408, {}), (), (200, b'{"id": '), (200, b"{}", {"Content-Length": 9})]
    for reply in replies:
        service.answers(*reply)
        assert (await failure(send("POST", service.url))).code == "uncertain", reply
        assert (await failure(send("GET", service.url))).code == "dependency_unavailable", reply
    assert len(service.seen) == 2 * len(replies)


async def test_a_timeout_on_a_write_is_uncertain(send, service):
    over = threading.Event()
    service.reply = lambda request: over.wait() and None
    error = await failure(send("POST", service.url, timeout=httpx.Timeout(30, read=0.05)))
    over.set()
    assert error.code == "uncertain"


async def test_a_conflict_may_be_our_own_key_in_progress(send, service):
    service.answers(409, {})
    assert (await failure(send("POST", service.url, headers={"Idempotency-Key": "k"}))).leaves_doubt
    assert (await failure(send("POST", service.url, keyed=True))).leaves_doubt
    service.answers(409, {"error": "request_in_progress"})
    assert (await failure(send("POST", service.url))).leaves_doubt


async def test_a_refused_connection_was_never_sent(send):
    with refusing_socket() as held:
        error = await failure(send("POST", f"http://127.0.0.1:{held.getsockname()[1]}"))
    assert (error.code, error.leaves_doubt) == ("dependency_unavailable", False)


async def test_retry_after_is_read_as_seconds_or_a_date(send, service):
    later = format_datetime(datetime.now(UTC) + timedelta(hours=1))
    for header, wait in [("7", 7), (later, pytest.approx(3600, abs=180)), ("soon", None), ("nan", None)]:
        service.answers(429, {}, {"Retry-After": header})
        assert (await failure(send("POST", service.url))).retry_after == wait


async def test_a_redirected_write_is_uncertain_and_is_not_sent_again(send, service):
    for status in (303, 307):
        service.answers(status, {}, {"Location": "/next"})
        assert (await failure(send("POST", service.url))).code == "uncertain"
    assert [seen.target for seen in service.seen] == ["/", "/"]


async def test_a_read_follows_redirects_only_within_its_origin(send, service):
    service.reply = lambda seen: (302, {}, {"Location": "/new"}) if seen.target == "/" else (200, [1])
    assert await send("GET", service.url) == [1]
    with Recorder() as elsewhere:
        service.answers(302, {}, {"Location": elsewhere.url})
        await failure(send("GET", service.url, headers={"X-Api-Key": "s3cret"}))
        assert elsewhere.seen == []


async def test_an_error_does_not_quote_the_credentials_that_were_sent(send, service):
    service.answers(401, {"error": "Bad keys: s3cret, hunter2"})
    sent = {"headers": {"Authorization": "Bearer s3cret"}, "params": {"api_key": "hunter2"}}
    assert "Bad keys: [credential], [credential]" in str(await failure(send("GET", service.url, **sent)))


async def test_a_write_succeeds_whatever_it_returns(send, service, monkeypatch):
    monkeypatch.setattr(limits, "RESULT_BYTES", 100)
    for reply, result in [
        ((204, b""), {"status": 204}),
        ((200, b"done", {"Content-Type": "text/plain"}), {"status": 200, "text": "done"}),
        (
            (200, b"\x89", {"Content-Type": "image/png"}),
            {"status": 200, "content_type": "image/png", "bytes": 1},
        ),
        ((201, ["x" * 200]), {"status": 201, "note": "The reply is over 100 bytes."}),
    ]:
        service.answers(*reply)
        assert await send("POST", service.url) == result
