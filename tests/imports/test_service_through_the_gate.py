"""An HTTP service on real Temporal, OPA and SQLite. The model and the service are scripted."""

from counterfoil import Agent, App, File, Principal, load_tools
from counterfoil.testing import ScriptedModel, Stack, call
from tests.imports.kit import edit, import_paths

PDF = {"application/pdf": {"schema": {"type": "string", "format": "binary"}}}
PUBLIC = {"name": "public", "in": "query", "schema": {"type": "boolean", "default": False}}
PATHS = {
    "/bill": {"get": {"operationId": "download", "responses": {"200": {"content": PDF}}}},
    "/notes": {"post": {"operationId": "attach", "parameters": [PUBLIC], "requestBody": {"content": PDF}}},
    "/notes/{id}": {"delete": {"operationId": "detach"}},
}
BILL = File(b"%PDF-1.7 \xff\x00", name="bill", media_type="application/pdf")
KEY = "north-opens-the-door"


async def test_a_download_is_uploaded_and_undone_with_a_tenants_key_that_is_never_stored(
    tmp_path, service, temporal_address
):
    _, path = import_paths(tmp_path, service.url, PATHS)
    undo = {"tool": "detach", "args": {"id": "${reference}"}}
    edit(
        path, openapi={"headers": {"X-Key": "${credentials.key}"}}, attach={"approval": "never", "undo": undo}
    )
    replies = {
        "GET": (200, BILL.data, {"Content-Type": "application/pdf"}),
        "POST": (201, {"by": KEY}, {"Location": f"/notes/n1?key={KEY}"}),
        "DELETE": (200, {"by": KEY}),
    }
    service.reply = lambda seen: replies[seen.method]
    tools = load_tools(path, credentials=lambda who: {"key": f"{who.tenant}-opens-the-door"})
    model = ScriptedModel(call("download"), call("attach", body=BILL.id), "Done.")
    ana = Principal("ana", roles=["operator"], tenant="north")
    app = App(agents=[Agent("clerk", model=model, tools=tools)])
    database = f"sqlite:///{tmp_path}/runs.db"
    async with Stack(app, temporal_address=temporal_address, database_url=database) as stack:
        view = await (await stack.start(by=ana)).result()
        assert view.calls[1].args == {"body": BILL.id, "public": False}
        await (await stack.client.undo(view.id, by=ana)).result()
    assert [(seen.target, seen.body, seen.headers["X-Key"]) for seen in service.seen] == [
        ("/bill", b"", KEY),
        ("/notes", BILL.data, KEY),
        ("/notes/n1", b"", KEY),
    ]
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*"))
    assert b"/notes/n1" in stored and KEY.encode() not in stored
