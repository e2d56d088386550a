"""Bare activities, plus the least use of the libraries that the promises need, and no logic.

A model request of one message and no tools, an OPA query with one constant rule, and one-row commits,
which are made on the event loop and not shared.
"""

import asyncio
import json
import sqlite3
from pathlib import Path

from opa_client import AsyncOpaClient
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from temporalio import activity

from benchmarks.peers import peer_worker, workload
from benchmarks.peers.with_floor import Books
from counterfoil.programs import Child, find, free_port


class Steps:
    def __init__(self, opa, provider):
        self._opa = opa
        self._model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=provider))
        self._db = sqlite3.connect("ledger.db", isolation_level=None)
        self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (entry)")

    def _commit(self, entry):
        self._db.execute("INSERT INTO log VALUES (?)", [json.dumps(entry)])

    @activity.defn
    async def step(self, request):
        task, made, call = request
        if call:
            assert (await self._opa.query_rule(call, "rules", "allow"))["result"]
            if call["name"] == "record_put":
                self._commit(call)
            self._commit(await workload.back_end(call["name"], **json.loads(call["arguments"])))
        reply = await model_request(
            self._model,
            [ModelRequest.user_text_prompt(task)],
            model_settings={"extra_body": {"made": [{"tool_call_id": 0}] * made}},
            instrument=False,
        )
        answer = reply.text or {"name": reply.tool_calls[0].tool_name, "arguments": reply.tool_calls[0].args}
        self._commit(answer)
        return answer


async def main():
    port = free_port()
    Path("rules.rego").write_text("package rules\n\nallow := true\n")
    argv = [await find("opa"), "run", "--server", f"--addr=127.0.0.1:{port}", "--skip-version-check"]
    server = await Child.start([*argv, "--log-level=error", "rules.rego"], log=Path("opa.log"))
    try:
        async with (
            AsyncOpaClient("127.0.0.1", port) as opa,
            AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=0) as provider,
        ):
            while server.running and not await opa.check_health():
                await asyncio.sleep(0.05)
            await peer_worker.measure(Books, client_plugins=[], activities=[Steps(opa, provider).step])
    finally:
        await server.stop()
