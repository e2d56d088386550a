"""A tool imported from an OpenAPI description, whose service refuses inside a 200 and lists in pages."""

import json
import os
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.chaos.backend import Dropped
from benchmarks.chaos.scenario import POSTGRESQL, Scenario
from counterfoil import load_tools

PAY = "reconcile_imported"
PAGE = 2
_REFUSED = "over the balance"  # ends the reference of a payment that the service turns down


def service(backend):
    others = [{"id": f"old-{n}", "reference": f"old-{n}"} for n in range(3 * PAGE)]

    async def pay(request):
        body = await request.json()
        if body["ref"].endswith(_REFUSED):
            backend.faults["refused inside a 200"] += 1
            return web.json_response({"ok": False, "error": "exceeds_balance"})
        backend.requests[body["ref"]] += 1
        asked = {"ref": body["ref"], "key": body["reference"], "retry": "reconcile", "quirk": None}
        if backend.dice_for(asked).random() < 0.5:
            backend.faults["504, with the record on a later page"] += 1
            await backend.commit(asked)
            return web.json_response({}, status=504)
        try:
            reply = await backend.pay(asked)
        except Dropped:
            return web.json_response({}, status=502)
        return web.json_response({}, status=429) if "error" in reply else web.json_response({"ok": True})

    async def search(request):
        key = request.query["about"]
        ours = [{"id": key, "reference": key}] if await backend.find({"ref": key, "key": key}) else []
        found, start = others + ours, int(request.query.get("cursor", 0))
        more = {"onward": str(start + PAGE)} if start + PAGE < len(found) else {}
        return web.json_response({"data": found[start : start + PAGE], **more})

    app = web.Application()
    app.add_routes([web.post("/payments", pay), web.get("/payments", search)])
    return app


@asynccontextmanager
async def serve(backend, folder):
    runner = web.AppRunner(service(backend), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield {"CHAOS_SERVICE_URL": f"http://127.0.0.1:{runner.addresses[0][1]}"}
    finally:
        await runner.cleanup()


async def play(soak, id, dice):
    refs = [f"{id}/0", f"{id}/1", f"{id}/{_REFUSED}"]
    for ref in refs[:-1]:
        soak.plan(PAY, ref)
    await soak.start("payer", json.dumps([[PAY, {"ref": ref}] for ref in refs]), id=id)
    await soak.finish(id)


async def check(soak):
    views = [await soak.client.show(id) for id in soak.runs if id.startswith("imported-")]
    refused = [call for view in views for call in view.calls if call.args["ref"].endswith(_REFUSED)]
    return [f"{call.id} was refused, and is {call.state}." for call in refused if call.state != "failed"]


SCENARIO = Scenario(
    play=play,
    weight=4,
    phases=[POSTGRESQL],
    tools=load_tools("imported.yaml") if "CHAOS_SERVICE_URL" in os.environ else [],
    serve=serve,
    check=check,
)
