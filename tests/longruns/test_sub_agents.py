import asyncio

from counterfoil import Agent, Budget, wait
from counterfoil.testing import ScriptedModel, Stack, call, last_results
from tests.longruns.kit import fetch, item_of, parked
from tests.support.bank import ANA, BO, SRE, Bank, app_of, outcomes, pay, until

DELEGATE = call("payer", task="Pay acme.")


def sub_agent(tools, *steps, name="payer", **agent):
    return Agent(name, model=ScriptedModel(*steps, "All paid."), tools=tools, description="Helps.", **agent)


async def test_a_childs_result_lists_its_writes_whatever_it_says():
    bank = Bank()
    pays, guarded = bank.pay_tool(), bank.pay_tool(name="wire", roles=["treasurer"])
    inner = sub_agent([pays], pay(cents=3), name="inner")
    payer = sub_agent([pays, guarded, inner], pay(cents=2), call("wire"), call("inner", task="More."))
    async with Stack(app_of([pays, payer], [pay(cents=1), DELEGATE, pay(cents=4)])) as stack:
        view = await (await stack.start(by=ANA)).result()
        child = (await stack.client.workflows()).temporal.get_workflow_handle(view.calls[1].id)
        assert (await child.describe()).parent_id == view.id
    result = view.calls[1].result
    listed = [(write["tool"], write["args"]["cents"], write["status"]) for write in result["writes"]]
    assert listed == [("pay", 2, "succeeded"), ("wire", 100, "rejected"), ("pay", 3, "succeeded")]
    assert result["output"] == "All paid."
    assert [payment["cents"] for payment in bank.payments] == [1, 2, 3]  # the last was handed back
    assert {ctx.principal.id for ctx in bank.requests} == {"ana"}
    assert [call.tool for call in view.unsuccessful_writes] == ["pay", "wire"]


async def test_repeats_and_rejections_belong_to_the_root_run():
    bank = Bank()
    pays, wires = bank.pay_tool(), bank.pay_tool(name="wire", approval="always")
    payer = sub_agent([pays, wires], pay(), call("wire"))
    async with Stack(app_of([pays, wires, payer], pay(), call("wire"), DELEGATE)) as stack:
        run = await stack.start(by=ANA)
        await stack.client.reject((await item_of(stack, run, "approval")).id, by=BO, reason="No.")
        view = await run.result()
    assert len(bank.payments) == 1
    statuses = [(write["status"], write.get("code")) for write in view.calls[2].result["writes"]]
    assert statuses == [("repeated_no_effect", None), ("rejected", "approval_rejected")]


async def test_a_sub_agents_budget_binds_it_and_the_roots_binds_all():
    bank = Bank()
    pays, endless = bank.pay_tool(repeatable=True), [pay()] * 20
    inner = sub_agent([pays], *endless, name="inner")
    payer = sub_agent([inner], call("inner", task="Pay."), budget=Budget(calls=3))
    app = app_of([payer, inner], DELEGATE, call("inner", task="Pay."), budget=Budget(turns=9))
    async with Stack(app) as stack:
        view = await (await stack.start()).result()
    assert view.calls[0].result["status"] == "failed"
    assert view.calls[0].result["output"] == "The budget for calls (3) is used up."
    assert [w["status"] for w in view.calls[0].result["writes"]] == ["succeeded", "succeeded", "rejected"]
    assert (view.code, view.spent.turns, len(bank.payments)) == ("budget_exhausted", 9, 5)


async def test_cancelling_the_root_lets_a_childs_write_finish_and_starts_no_other():
    release = asyncio.Event()

    async def slow(args, ctx):
        await release.wait()
        return bank.apply(args, ctx)

    bank = Bank(slow)
    async with Stack(app_of([sub_agent([bank.pay_tool()], [pay(cents=1), pay(cents=2)])], DELEGATE)) as stack:
        run = await stack.start(by=ANA)
        await until(lambda: bank.requests)
        await stack.client.cancel(run.id, by=ANA)
        release.set()
        view = await run.result()
        await (await stack.client.workflows()).closed(run.id)
    assert view.status == "cancelled"
    assert [call.state for call in view.calls[1:]] == ["succeeded", "rejected"]
    assert len(bank.payments) == 1


async def test_a_message_ends_one_wait_of_a_sub_agent_and_then_reaches_the_root():
    payer = sub_agent([wait], call("wait", seconds=9999, reason="a"), call("wait", seconds=1, reason="b"))
    async with Stack(app_of([payer], DELEGATE, lambda prompt: prompt.said[0])) as stack:
        run = await stack.start(by=ANA)
        await parked(stack, run, "sleep")
        view = await (await stack.client.message(run.id, "Hurry.", by=ANA)).result()
    assert [call.result["ended_by"] for call in view.calls[1:]] == ["message", "time"]
    assert view.output == "Hurry."


async def test_a_sub_agent_reads_neither_its_parents_results_nor_its_writes():
    def pry(prompt):
        return [call("result_read", call_id=prompt.said[0]), call("result_read", call_id="writes")]

    steps = [call("fetch", size=40_000), pay()], lambda p: call("payer", task=last_results(p)[0]["call_id"])
    async with Stack(app_of([fetch, Bank().pay_tool(), sub_agent([], pry)], *steps)) as stack:
        view = await (await stack.start()).result()
    assert outcomes(view)[3] == ("failed", "not_found")
    assert view.calls[4].result == {"writes": []}


async def test_a_hold_on_an_agent_holds_the_agents_below_it():
    async def throw_the_switch(prompt):
        await stack.client.hold("agent:payer", by=SRE, reason="It misbehaves.")
        return pay()

    bank = Bank()
    inner = sub_agent([bank.pay_tool()], throw_the_switch, name="inner")
    async with Stack(app_of([sub_agent([inner], call("inner", task="Pay."))], DELEGATE)) as stack:
        run = await stack.start()
        assert (await run.wait()).status == "waiting"
        assert bank.payments == []
        await stack.client.release("agent:payer", by=SRE)
        await run.result()
    assert len(bank.payments) == 1
