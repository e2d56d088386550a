"""A scripted chat-completions model and a scripted back end, neither with any delay."""

import json
import re
from contextlib import asynccontextmanager

from aiohttp import web

from counterfoil.programs import free_port

_TASK = re.compile(rb"calls=(\d+) size=(\d+)")


async def complete(request):
    body = await request.read()
    calls, size = map(int, _TASK.search(body).groups())
    made = body.count(b'"tool_call_id"')  # without parsing, so that this costs the same for everyone
    message = {"role": "assistant", "content": "Done."}
    if made < calls:
        arguments = json.dumps({"record_id": f"rec_{made}", "size": size})
        function = {"name": "record_put" if made % 2 else "record_get", "arguments": arguments}
        message |= {
            "content": None,
            "tool_calls": [{"id": f"call_{made}", "type": "function", "function": function}],
        }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made < calls else "stop"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    reply = {"id": f"reply_{made}", "object": "chat.completion", "created": 1, "model": "scripted"}
    return web.json_response(reply | {"choices": [choice], "usage": usage})


@asynccontextmanager
async def services():
    writes = []

    async def use_tool(request):
        args = await request.json()
        if request.match_info["name"] == "record_put":
            writes.append(args["record_id"])
        return web.json_response({"id": args["record_id"], "text": ("lorem ipsum " * 400)[: args["size"]]})

    async def take_writes(request):
        count = len(writes)
        writes.clear()
        return web.json_response(count)

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/tools/{name}", use_tool)
    app.router.add_post("/writes", take_writes)
    runner, port = web.AppRunner(app, access_log=None), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()
