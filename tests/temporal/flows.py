"""A user's workflows. They run in Temporal's default sandbox, with nothing passed through."""

import asyncio
from decimal import Decimal

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from counterfoil.temporal import CallFailed, RunFailed, call_tool, run_agent


async def ask(request):
    """Do what a test has spelt out, and say what came of it."""
    request = dict(request)
    try:
        if "task" in request:
            run = await run_agent("clerk", **request)
            return {"output": run.output, "pending": len(run.pending_writes)}
        if exact := request.pop("exact", None):
            request["args"] = {"amount": Decimal(exact)}
        call = await call_tool("payments", request.pop("tool", "pay"), **request)
        return {"id": call.id, "state": call.state, "result": repr(call.result), "cut": call.result_omitted}
    except CallFailed as failed:
        return {"failed": failed.call.state, "code": failed.call.code}
    except RunFailed as failed:
        return {"failed": failed.run.status, "missed": [call.code for call in failed.run.unsuccessful_writes]}


@workflow.defn
class Asks:
    """Makes its requests in order, unless a signal interrupts it."""

    def __init__(self):
        self.interruption = None

    @workflow.run
    async def run(self, requests: list[dict]) -> list[dict]:
        asking = asyncio.create_task(self.ask_all(requests))
        await workflow.wait_condition(lambda: asking.done() or self.interruption is not None)
        match self.interruption:
            case "continue":
                workflow.continue_as_new(requests)
            case "fail":
                raise ApplicationError("A passing fault.")
            case "leave":
                return []
        return await asking

    async def ask_all(self, requests):
        return [await ask(request) for request in requests]

    @workflow.signal
    def interrupt(self, how: str):
        self.interruption = how


@workflow.defn
class Awaits:
    @workflow.run
    async def run(self, request: dict) -> dict:
        return await ask(request)


@workflow.defn
class GivesUp:
    """Stops waiting after a while, and then asks what became of the call."""

    @workflow.run
    async def run(self, request: dict) -> dict:
        try:
            return await asyncio.wait_for(ask(request), 3)
        except TimeoutError:
            return await ask(request)


ALL = [Asks, Awaits, GivesUp]
