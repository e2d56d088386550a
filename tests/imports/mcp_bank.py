"""A bank on the official SDK's server, on loopback. Its tools are scripted, and so is the proxy before it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import uvicorn
from mcp import MCPError, Method, types
from mcp.server import Server
from pydantic import Field
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response

from counterfoil.imports.importing import import_mcp
from tests.imports.kit import edit, until

TASKS = "io.modelcontextprotocol/tasks"
STAMPS = {"createdAt": "2027-01-01T00:00:00Z", "lastUpdatedAt": "2027-01-01T00:00:00Z"}


class AboutTask(types.RequestParams):
    task_id: str = Field()


def result(structured=None, *texts, failed=False):
    content = [{"type": "text", "text": text} if isinstance(text, str) else text for text in texts]
    return {"content": content, "isError": failed} | ({"structuredContent": structured} if structured else {})


@asynccontextmanager
async def serving(app):
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(
        uvicorn.Config(app, interface="asgi3", log_config=None, timeout_graceful_shutdown=1)
    )
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    running = asyncio.create_task(server.serve([listener]))
    await until(lambda: server.started)
    try:
        yield url
    finally:
        server.should_exit = True
        await running


class Bank:
    """`pay` and `balance` run `script`. `before` sees each request, and may answer in the server's place."""

    def __init__(self, *, sessions=False, tasks=False):
        self.sessions, self.takes_tasks = sessions, tasks
        self.ran, self.asked, self.tasks = [], [], {}
        self.script = lambda args: result({"paid": args.get("to")})
        self.before = lambda method, headers: None
        self.new_task = {"status": "working", "pollIntervalMs": 60_000}
        server = Server("bank", on_list_tools=self._list, on_call_tool=self._call)
        if tasks:
            server.extensions[TASKS] = {}
            for name, handler in {"tasks/get": self._get, "tasks/cancel": self._cancel}.items():
                server.add_method(Method(name, AboutTask, types.Result, name_param="taskId"), handler)
        self.inner = server.streamable_http_app()

    @asynccontextmanager
    async def imported(self, folder, **options):
        async with serving(self.app) as url:
            await import_mcp(path := folder / "bank.yaml", url=f"{url}/mcp", trust_hints=True, **options)
            edit(path, pay={"approval": "never"})
            yield path

    async def _list(self, ctx, params):
        schema = {"type": "object", "properties": {"to": {"type": ["string", "null"]}}}
        tools = [
            types.Tool(
                name=name, input_schema=schema, annotations=types.ToolAnnotations(read_only_hint=reads)
            )
            for name, reads in [("pay", False), ("balance", True)]
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, ctx, params):
        if self.takes_tasks:
            self._require_tasks(ctx)
            self.ran.append(params.arguments)
            self.tasks[id := f"t{len(self.ran)}"] = dict(self.new_task)
            return {"resultType": "task", "taskId": id, "ttlMs": None, **STAMPS, **self.new_task}
        answer = self.script(params.arguments)
        self.ran.append(params.arguments)
        if isinstance(answer, Exception):
            raise answer
        return types.CallToolResult.model_validate(answer)

    def _require_tasks(self, ctx):
        if TASKS not in (ctx.session.client_capabilities.extensions or {}):
            needed = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Missing capability", needed)

    async def _get(self, ctx, params):
        self._require_tasks(ctx)
        if params.task_id not in self.tasks:
            raise MCPError(types.INVALID_PARAMS, "No such task")
        return {"taskId": params.task_id, "ttlMs": None, **STAMPS, **self.tasks[params.task_id]}

    async def _cancel(self, ctx, params):
        self.tasks[params.task_id] = {"status": "cancelled"}
        return {}

    async def app(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.inner(scope, receive, send)
        body = await (request := Request(scope, receive)).body()
        method = json.loads(body).get("method") if scope["path"] == "/mcp" and body else scope["method"]
        self.asked.append(method)
        if self.sessions and method == "server/discover":
            return await Response(status_code=400)(scope, receive, send)
        scope["headers"] = (headers := MutableHeaders(raw=list(request.headers.raw))).raw
        unread = [{"type": "http.request", "body": body}]

        async def again():
            return unread.pop() if unread else await receive()

        return await (self.before(method, headers) or self.inner)(scope, again, send)
