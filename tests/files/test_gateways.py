"""Files through a gateway, from Python, HTTP and MCP, and to and from an imported MCP server."""

import base64
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from counterfoil import App, File, Gateway, load_tools, tool
from counterfoil.imports.importing import import_mcp
from counterfoil.testing import Stack
from counterfoil.web import credentials
from counterfoil.web.server import dev_inbox
from tests.imports.kit import edit
from tests.mcp.desk import connect, http
from tests.support.bank import ANA, BO
from tests.support.documents import image, invoice

LARGE, PHOTO = invoice(padding=bytes(range(256)) * 20_000), File(image(), name="stamp.png")
received = []


@tool(side_effect="write", repeatable=True)
async def stamp(document: File, annexes: list[File] | None = None) -> dict:
    """Stamps a document."""
    received.append([(each.name, each.data) for each in (document, *(annexes or ()))])
    return {"stamped": File(document.data, name="stamped.pdf"), "proof": PHOTO}


@asynccontextmanager
async def opened(folder):
    server = [sys.executable, str(Path(__file__).with_name("scanner.py"))]
    await import_mcp(folder / "scanner.yaml", command=server, trust_hints=True)
    edit(folder / "scanner.yaml", scan={"side_effect": "read", "approval": "never", "files": ["content"]})
    app = App(gateways=[Gateway("office", tools=[stamp, *load_tools(folder / "scanner.yaml")])])
    async with Stack(app) as stack, dev_inbox(stack.client, stack.worker.runtime.policy, app=app) as inbox:
        token = await stack.client.db.write(lambda tx: credentials.issue_token(tx, ANA, timedelta(days=1)))
        yield stack.client, inbox.url, token


@pytest.fixture(scope="module")
def office(server_loop, temporal_address, tmp_path_factory):
    with server_loop.wrap_async_context_manager(opened(tmp_path_factory.mktemp("office"))) as office:
        yield office


def test_a_python_caller_gives_a_file_gets_one_back_and_cannot_use_anothers(office, server_loop):
    client = office[0]

    async def calls():
        call = await client.call("office", "stamp", {"document": LARGE}, by=ANA, key="python")
        assert received[-1] == [(LARGE.name, LARGE.data)]
        assert (await client.file(call.run_id, call.result["proof"])).data == PHOTO.data
        assert (await client.call("office", "stamp", {"document": LARGE}, by=ANA, key="python")).id == call.id
        stolen = await client.call("office", "stamp", {"document": LARGE.id}, by=BO, key="python")
        assert stolen.code == "not_found"

    server_loop.call(calls)


def test_an_imported_tool_takes_a_file_by_its_id_and_returns_files(office, server_loop):
    client = office[0]

    async def calls():
        call = await client.call("office", "scan", {"content": LARGE}, by=ANA)
        assert call.args == {"content": LARGE.id}
        picture, copy = [await client.file(call.run_id, id) for id in call.result["attached_files"]]
        assert (picture.name, picture.data) == ("image.png", PHOTO.data)
        assert (copy.name, copy.media_type, copy.data) == ("scan 1.pdf", "application/pdf", LARGE.data)
        assert (await client.call("office", "scan", {"content": "YWJj"}, by=ANA)).code == "invalid_arguments"

    server_loop.call(calls)


async def test_an_http_caller_names_each_files_argument_by_its_part(office):
    _, url, token = office
    parts = [("document", (LARGE.name, LARGE.data)), ("annexes[]", (PHOTO.name, PHOTO.data))]
    async with http(
        base_url=url, headers={"authorization": f"Bearer {token}", "idempotency-key": "h"}
    ) as web:
        form = {"tool": "stamp", "args": "{}"}
        call = (await web.post("/api/gateways/office/calls", data=form, files=parts)).json()
        assert received[-1] == [(LARGE.name, LARGE.data), (PHOTO.name, PHOTO.data)]
        proof = await web.get(f"/api/runs/{call['run_id']}/files/{call['result']['proof']}")
        assert proof.content == PHOTO.data
        assert (
            await web.post("/api/gateways/office/calls", data=form, files=parts[:1] * 2)
        ).status_code == 422


async def test_an_mcp_client_sends_a_file_inline_gets_files_as_content_and_passes_one_on_by_its_id(office):
    _, url, token = office
    inline = {"name": "mine.pdf", "base64": base64.encodebytes(LARGE.data).decode()}
    async with connect(f"{url}/mcp/office", token) as client:
        result = await client.call_tool("stamp", {"document": inline})
        assert received[-1] == [("mine.pdf", LARGE.data)]
        text, _, stamped, _, proof = result.content
        assert base64.b64decode(stamped.resource.blob) == LARGE.data
        assert (proof.mime_type, base64.b64decode(proof.data)) == ("image/png", PHOTO.data)
        assert len(text.text) < 500

        await client.call_tool("stamp", {"document": result.structured_content["result"]["proof"]})
        assert received[-1] == [(PHOTO.name, PHOTO.data)]
        broken = await client.call_tool("stamp", {"document": inline | {"base64": "not base64!"}})
        assert broken.is_error and broken.structured_content["code"] == "invalid_arguments"
