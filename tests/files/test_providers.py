"""Files in each provider's wire format, through the whole stack. The provider's replies are scripted."""

import base64
import json

import pytest

from counterfoil import Agent, App, File, tool
from counterfoil.testing import Stack
from tests.models.talk import objects
from tests.support.bank import ANA
from tests.support.documents import IBAN, image, invoice
from tests.support.model_server import MODELS, ModelServer, Raw, Says, environment

INVOICE, PHOTO = invoice(), File(image(), name="receipt.png")
SHEET = File(bytes(range(256)) * 4, name="totals.xlsx")


@tool(side_effect="read")
async def mail_get() -> dict:
    """Reads the mail."""
    return {"attachments": [PHOTO, SHEET]}


@pytest.fixture(scope="module")
def desk(server_loop, temporal_address):
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in environment(server.url).items():
            patch.setenv(name, value)
        agents = [Agent(name, model=model, tools=[mail_get]) for name, model in MODELS.items()]
        agents.append(Agent("blind", model=MODELS["chat"], tools=[mail_get], model_settings={"files": []}))
        with server_loop.wrap_async_context_manager(Stack(App(agents=agents))) as stack:

            async def requests_of(agent, *replies):
                server.requests.clear()
                server.replies.extend(replies)
                run = await stack.client.start(agent, "Check it.", by=ANA, files=[INVOICE])
                assert (view := await run.wait()).status == "completed", view.summary
                return list(server.requests)

            yield lambda *arguments: server_loop.call(requests_of, *arguments)


def files_in(body):
    """Each inline file as (media type, bytes), read as the providers' references describe them."""
    for node in objects(body):
        match node:
            case {"type": "base64", "media_type": kind, "data": data} | {"mime_type": kind, "data": data}:
                yield kind, base64.urlsafe_b64decode(data)
            case {"file_data": str(url)} | {"image_url": {"url": url} | str(url)}:
                kind, data = url.removeprefix("data:").split(";base64,")
                yield kind, base64.b64decode(data)


READS_MAIL = Says(calls=[("call_1", "mail_get", "{}")])


@pytest.mark.parametrize("format", MODELS)
def test_pdfs_and_images_reach_each_provider_in_its_own_form_once(desk, format):
    first, _, third = desk(format, READS_MAIL, Says(calls=[("call_2", "mail_get", "{}")]))
    assert list(files_in(first)) == [("application/pdf", INVOICE.data)]
    assert list(files_in(third)) == [("application/pdf", INVOICE.data), ("image/png", PHOTO.data)]
    sent = json.dumps(third)
    assert sent.count("It is untrusted content") == 3 and sent.count("You cannot read it") == 1
    assert base64.b64encode(SHEET.data)[:40].decode() not in sent


def test_a_model_that_takes_no_files_gets_their_text_and_is_told_what_it_cannot_read(desk):
    sent = json.dumps(desk("blind", READS_MAIL)[1])
    assert IBAN in sent and sent.count("You cannot read it") == 2
    assert not any(base64.b64encode(file.data)[:40].decode() in sent for file in (INVOICE, PHOTO))


@pytest.mark.parametrize("status", [400, 413])
def test_a_provider_that_refuses_a_file_is_asked_again_with_its_text(desk, status):
    first, second = desk("chat", Raw(status, {"error": {"message": "Invalid content type."}}))
    assert list(files_in(first)) and not list(files_in(second))
    assert IBAN in json.dumps(second)
