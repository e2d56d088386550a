"""On a server that suggests continue-as-new from a history's first event on."""

import asyncio
from datetime import timedelta

import pytest

from counterfoil import Agent, Approval, Budget, Principal, wait
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.worker.dev_server import dev_server
from tests.longruns.kit import item_of, parked
from tests.support.bank import ANA, BO, Bank, app_of, outcomes, pay, until


@pytest.fixture(scope="module")
def rolling(server_loop, tmp_path_factory):
    tuning = {
        "limit.historyCount.suggestContinueAsNew": "1",
        "history.workflowIdReuseMinimalInterval": '"0s"',
    }
    server = dev_server(tmp_path_factory.mktemp("rolling"), ui=False, tuning=tuning)
    with server_loop.wrap_async_context_manager(server) as running:
        yield running.address


async def executions(stack, workflow_id):
    temporal, count, run_id = (await stack.client.workflows()).temporal, 0, None
    while True:
        history = await temporal.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        count += 1
        if not (
            run_id := history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        ):
            return count


async def test_twenty_decisions_count_once_each_across_rollovers(rolling, caplog):
    bank = Bank()
    tool = bank.pay_tool(approval=Approval(quorum=4))
    voters = [Principal(f"voter{n}", roles=["approver"]) for n in range(4)]
    async with Stack(app_of([tool], [pay(cents=n) for n in range(1, 6)]), temporal_address=rolling) as stack:
        run, client = await stack.start(by=ANA), stack.client
        await parked(stack, run, "approval")
        items = await client.inbox()
        signed = [await client.approval_signal(item.id, by=voter) for voter in voters for item in items]
        workflows = await client.workflows()
        for number, (workflow_id, signal) in enumerate(signed):
            for _ in range(2 if number % 3 == 0 else 1):
                await workflows.signal(workflow_id, "decide", signal)
            await asyncio.sleep(0.02)
        view = await run.result()
        counted = [r.body["decision"] for r in await client.events(run.id) if r.event == "decision_recorded"]
        assert len(signed) == 20
        assert sorted(counted) == sorted(signal["id"] for _, signal in signed)
        assert view.status == "completed"
        assert [payment["cents"] for payment in bank.payments] == [1, 2, 3, 4, 5]
        await workflows.closed(run.id)
        assert await executions(stack, run.id) > 5
    assert "invalid command sequence" not in str([*map(vars, caplog.records)])


async def test_deadlines_budgets_and_messages_outlast_rollovers(rolling):
    bank, heard = Bank(), []
    tool = bank.pay_tool(approval=Approval(expires=timedelta(seconds=1)))

    def listen(prompt):
        heard.extend(prompt.said)
        return call("balance")

    sleep = call("wait", seconds=86400, reason="the post")
    app = app_of([tool, wait, bank.balance_tool()], pay(), sleep, listen, listen, budget=Budget(turns=4))
    async with Stack(app, temporal_address=rolling) as stack:
        run = await stack.start(by=ANA)

        async def prod():  # each wake rolls the run over, and must not put its deadline back
            await (await stack.client.workflows()).signal(run.id, "wake")
            return any(waiting.kind == "sleep" for waiting in (await stack.client.show(run.id)).waiting)

        await until(prod)
        await stack.client.message(run.id, "It came.", by=ANA)
        view = await run.result()
    assert outcomes(view)[0] == ("rejected", "approval_expired")
    assert heard == ["It came."]
    assert (view.code, view.spent.turns) == ("budget_exhausted", 4)


async def test_a_sub_agent_rolls_over_without_losing_its_parent(rolling):
    bank = Bank()
    script = ScriptedModel(pay(cents=1), pay(cents=2), "Paid.")
    tool = bank.pay_tool(approval=Approval(above=1))
    payer = Agent("payer", model=script, tools=[tool], description="Pays.")
    async with Stack(app_of([payer], call("payer", task="Pay.")), temporal_address=rolling) as stack:
        run = await stack.start(by=ANA)
        await stack.client.approve((await item_of(stack, run, "approval")).id, by=BO)
        view = await run.result()
        assert await executions(stack, view.calls[0].id) > 2
    assert view.calls[0].result["output"] == "Paid."
    assert len(bank.payments) == 2
