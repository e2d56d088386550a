"""What the tests of imported tools share. The back ends here are scripted."""

import asyncio
import json
import socket
import sys
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from counterfoil import Principal, ToolContext, ToolError, load_tools
from counterfoil.core.files import collected
from counterfoil.imports.importing import import_mcp, import_openapi

SHOP = Path(__file__).with_name("shop.yaml")


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes


class Recorder(ThreadingHTTPServer):
    """Records requests. `reply` gives (status, body) or (status, body, headers); None hangs up."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.reply = lambda request: (200, {"ok": True})
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def answers(self, *reply):
        self.reply = lambda request: reply or None

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            raise

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(seen := Seen(self.command, self.path, self.headers, body))
        if reply := self.server.reply(seen):
            status, body, headers = (*reply, {})[:3]
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (
                {"Content-Type": "application/json", "Content-Length": len(body)} | headers
            ).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


def refusing_socket():
    """Bound and not listening: the port is ours, and refuses connections."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def context(**changes):
    usual = {
        "principal": Principal("ana"),
        "idempotency_key": "key-1",
        "run_id": "r",
        "call_id": "c",
        "attempt": 1,
    }
    return ToolContext(**usual | changes)


async def call(tool, given=None, *, files=(), **changes):
    """As the gate would, with `files` as those of the run."""
    frozen = tool.arguments.freeze(given or {})
    with collected() as named:
        args = tool.arguments.thaw(frozen, given or {})
    for file in files:
        for wanted in filter(file.__eq__, named):
            wanted.fill(file, file.data)
    return await tool(args, context(**changes))


async def failure(awaitable):
    with pytest.raises(ToolError) as caught:
        await awaitable
    return caught.value


def edit(path, **entries):
    """Change tools' settings, or the server's, as an operator would."""
    yaml = YAML()
    yaml.width = 1_000_000
    document = yaml.load(path)
    for name, settings in entries.items():
        section = document[name] if name in ("mcp", "openapi") else document["tools"].setdefault(name, {})
        section.update(settings)
    yaml.dump(document, path)


def by_name(path, **options):
    return {tool.name: tool for tool in load_tools(path, **options)}


@asynccontextmanager
async def connected(path, **options):
    tools = by_name(path, **options)
    async with next(iter(tools.values())).source.connect():
        yield tools


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def scripted_command(folder):
    return [sys.executable, "-IS", str(Path(__file__).with_name("stdio_server.py")), str(folder)]


async def import_scripted(folder, **options):
    await import_mcp(folder / "bank.yaml", command=scripted_command(folder), trust_hints=True, **options)
    (folder / "pids").unlink()
    return folder / "bank.yaml"


def change_server(folder, **changes):
    (folder / "next.json").write_text(json.dumps(changes))
    (folder / "next.json").replace(folder / "changes.json")


def import_paths(folder, url, paths, **more):
    (folder / "spec.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths} | more))
    return import_openapi(folder / "api.yaml", str(folder / "spec.json"), url=url), folder / "api.yaml"
