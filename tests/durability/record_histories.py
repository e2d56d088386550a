"""Records one history of each kind of run: `python -m tests.durability.record_histories [PREFIX]`.

It writes only to `histories/unreleased`. Runs that are parked in a deployment must survive the next release,
so a release renames that folder to its version, and those histories are never recorded again.
"""

import asyncio
import json
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from counterfoil import Agent, App, Approval, Budget, Gateway, ToolError
from counterfoil.core import schedules, wire
from counterfoil.core.conversation import ModelRefused
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.tools.builtin import ask_user, wait
from counterfoil.worker import dev_server
from counterfoil.workflows import roll_call
from tests.durability.kit import (
    Gate,
    closed_as,
    item_of,
    lose_reply,
    reset_to_first_task,
    resolved,
    temporal_of,
    waits_for,
    workflow_of,
)
from tests.support.bank import ANA, BO, SRE, Bank, app_of, pay, until

FOLDER = Path(__file__).with_name("histories")
_OF_THIS_MACHINE = {"identity", "stackTrace", "binaryChecksum", "workerVersion", "buildId", "namespaceId"}
_ROLL_OVER_AT = 100  # events


async def reads_and_writes(start):
    bank = Bank()
    await start([bank.pay_tool(), bank.balance_tool()], [call("balance"), call("balance", to="zed"), pay()])


async def retried_and_reconciled(start):
    bank = Bank(ToolError("rate_limited", "Later."), ConnectionResetError())
    await start([bank.pay_tool("reconcile", timeout=timedelta(seconds=1))], pay())


async def approved_after_a_forged_signal(start):
    run = await start([Bank().pay_tool(approval="always")], pay())
    item = await item_of(run, "approval")
    await (await workflow_of(run)).signal(wire.DECIDE, "forged")
    await run.client.approve(item.id, by=BO)


async def approval_expired(start):
    await start([Bank().pay_tool(approval=Approval(expires=timedelta(seconds=1)))], pay())


async def resolved_by_a_person(start):
    bank = Bank()
    bank.faults = [lose_reply(bank)]
    run = await start([bank.pay_tool()], pay())
    await resolved(run.client, await item_of(run, "uncertain"), applied=True)


async def stuck_and_retried(start):
    answers = ["Done.", ModelRefused("HTTP 401")]
    run = await start([], lambda _: answers.pop())
    await run.client.retry((await item_of(run, "stuck")).id, by=SRE)


async def asked_slept_and_reopened(start):
    steps = call("ask_user", question="When?"), call("wait", seconds=60, reason="The bank."), "Waited."
    run = await start([ask_user, wait], *steps)
    await run.client.answer((await item_of(run, "question")).id, "Soon.", by=ANA)
    await waits_for(run, "sleep")
    await run.client.message(run.id, "Now.", by=ANA)
    await closed_as(run)
    await run.client.message(run.id, "Thanks.", by=ANA)


async def delegated(start):
    payer = Agent(
        "payer", model=ScriptedModel(pay(), "Paid."), tools=[Bank().pay_tool()], description="Pays."
    )
    await start([payer], call("payer", task="Pay."))


async def cancelled_during_a_write(start):
    bank, gate = Bank(), Gate()
    bank.faults = [gate.then(bank.apply)]
    run = await start([bank.pay_tool()], [pay(cents=1), pay(cents=2)])
    await gate.reached.wait()
    await (await workflow_of(run)).cancel()
    await asyncio.sleep(1)
    gate.open()


async def out_of_budget(start):
    await start([Bank().pay_tool()], pay(), budget=Budget(turns=1))


async def reset(start):
    run = await start([Bank().pay_tool(approval="always")], pay())
    item = await item_of(run, "approval")
    await reset_to_first_task(run)
    await run.client.approve(item.id, by=BO)


async def rolled_over(start):
    await start([Bank().pay_tool()], *(pay(cents=cents) for cents in range(1, _ROLL_OVER_AT // 6 + 4)))


async def undone(start):
    tool = Bank().pay_tool()
    tool.undo(lambda args, ctx: {"refunded": True})
    run = await start([tool], pay())
    await run.result()
    undo = await run.client.undo(run.id, by=ANA)
    while (await undo.wait()).status == "waiting":
        await run.client.approve((await item_of(undo, "approval")).id, by=BO)


async def scheduled(start):
    client = (await start([], "Nothing to do.")).client
    temporal = await temporal_of(client)
    await client.create_schedule("nightly", "clerk", "Look.", cron="0 3 * * *", time_zone="UTC", by=ANA)
    await temporal.get_schedule_handle(client.temporal_schedule_id("nightly")).trigger()
    await until(lambda: executions(temporal, f"WorkflowType = '{schedules.WORKFLOW}'"))
    await client.delete_schedule("nightly", by=ANA)


async def open_session(start):
    """Returns the client, and a function that pays in one named session."""
    tools = [Bank().pay_tool(approval=Approval(above=5000))]
    client = await start.serve(App(gateways=[Gateway("payments", tools=tools, idle=timedelta(seconds=2))]))

    def pay_cents(cents):
        return client.call("payments", "pay", {"cents": cents}, by=ANA, key=str(cents), session="one")

    return client, pay_cents


async def session_approved_withdrawn_and_reopened(start):
    client, pay_cents = await open_session(start)
    approved, withdrawn, _ = [await pay_cents(cents) for cents in (9000, 9001, 1)]
    await client.withdraw(withdrawn.id, by=ANA)
    await client.approve(approved.waiting.item_id, by=BO)
    await closed_as(client.run(approved.run_id))
    await pay_cents(2)


async def session_rolled_over_and_cancelled(start):
    client, pay_cents = await open_session(start)
    parked = await pay_cents(9000)
    for cents in range(1, _ROLL_OVER_AT // 6):
        await pay_cents(cents)
    await client.cancel(parked.run_id, by=ANA)


KINDS = [
    reads_and_writes,
    retried_and_reconciled,
    approved_after_a_forged_signal,
    approval_expired,
    resolved_by_a_person,
    stuck_and_retried,
    asked_slept_and_reopened,
    delegated,
    cancelled_during_a_write,
    out_of_budget,
    reset,
    rolled_over,
    undone,
    scheduled,
    session_approved_withdrawn_and_reopened,
    session_rolled_over_and_cancelled,
]


async def executions(temporal, query):
    return sorted([each async for each in temporal.list_workflows(query)], key=lambda each: each.start_time)


def scrubbed(node):
    if isinstance(node, list):
        return [*map(scrubbed, node)]
    if not isinstance(node, dict):
        return node
    if node.get("kind") == "TASK_QUEUE_KIND_STICKY":
        return node | {"name": "sticky"}
    return {key: scrubbed(value) for key, value in node.items() if key not in _OF_THIS_MACHINE}


class Starter:
    def __init__(self, stack):
        self._stack = stack

    async def __call__(self, *arguments, **agent):
        """Start a run of an agent with these tools and steps. It is named after its kind."""
        client = await self.serve(app_of(*arguments, **agent))
        return await client.start("clerk", "Do the task.", by=ANA, id=client.settings.task_queue)

    async def serve(self, app):
        await self._stack.start_worker(app)
        return self._stack.client


async def record(kind, address, folder):
    async with Stack(app_of([]), temporal_address=address, task_queue=kind.__name__) as stack:
        temporal = await temporal_of(stack.client)
        await kind(Starter(stack))
        for run in await stack.client.runs():
            await stack.client.run(run.id).result()
        await asyncio.sleep(2)  # for the last workflow to close, and to be listed
        query = f"TaskQueue = '{kind.__name__}' AND WorkflowType != '{roll_call.NAME}'"
        for number, found in enumerate(await executions(temporal, query), 1):
            history = await temporal.get_workflow_handle(found.id, run_id=found.run_id).fetch_history()
            events = [json.dumps(event) for event in scrubbed(history.to_json_dict())["events"]]
            text = f'{{"id": {json.dumps(found.id)}, "events": [\n' + ",\n".join(events) + "\n]}\n"
            (folder / f"{kind.__name__}-{number}.json").write_text(text)


async def main(folder, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob(f"{prefix}*.json"):
        old.unlink()
    early = {"limit.historyCount.suggestContinueAsNew": str(_ROLL_OVER_AT)}
    with tempfile.TemporaryDirectory() as home, patch.dict(dev_server._TUNING, early):
        async with dev_server.dev_server(Path(home), ui=False) as server, asyncio.timeout(600):
            for kind in KINDS:
                if kind.__name__.startswith(prefix):
                    await record(kind, server.address, folder)


if __name__ == "__main__":
    asyncio.run(main(FOLDER / "unreleased", *sys.argv[1:]))
