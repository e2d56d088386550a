"""Writes that settle late. The bank is scripted, and payments are counted there."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from counterfoil import Agent, App, Declined, Gateway, Pending, Principal, Refused, wait
from counterfoil.core.errors import Forbidden
from counterfoil.testing import ScriptedModel, Stack, call, last_results
from tests.durability.kit import Gate
from tests.support.bank import ANA, SRE, Bank, app_of, outcomes, pay, rules, until

WEBHOOK = Principal("bank", roles=["settlement"])
CAP = """deny contains {"code": "over_the_cap", "message": "Over the daily cap."} if {
	input.usage.tool.day.calls >= 1
}"""


class SlowBank(Bank):
    """Accepts every payment, and names it after its payee."""

    def apply(self, args, ctx, keyed=False):
        return Pending(f"ref-{args.to}", super().apply(args, ctx, keyed))


def desk(tool, policies=()):
    return App(gateways=[Gateway("payments", tools=[tool])], policies=policies)


async def send(client, to, key=None, by=ANA):
    return await client.call("payments", "pay", {"to": to}, by=by, key=key or to)


async def troubles(client):
    return [item.unsettled for item in await client.inbox()]


async def test_a_pending_write_holds_its_key_until_it_bounces_and_can_then_be_paid_again(
    database_url, tmp_path
):
    bank = SlowBank()
    async with Stack(
        desk(bank.pay_tool(unique_by="to"), rules(tmp_path, CAP)), database_url=database_url
    ) as stack:
        client = stack.client
        first = await send(client, "acme")
        assert (first.state, first.reference, first.answer["status"]) == ("pending", "ref-acme", "pending")
        assert (await send(client, "other")).code == "business_rule_failed"
        await client.cancel(first.run_id, by=ANA)
        with pytest.raises(Refused, match="unsettled"):
            await client.erase(first.run_id, by=SRE)
        with pytest.raises(Forbidden):
            await client.settle(first.id, succeeded=True, by=ANA)
        reports = [await client.settle(first.id, succeeded=False, reason="R02", by=WEBHOOK) for _ in range(2)]
        assert [(each.state, each.call.state) for each in reports] == [
            ("recorded", "failed"),
            ("repeated", "failed"),
        ]
        [item] = await client.inbox(who=SRE)
        assert item.unsettled == "bounced" and "R02" in item.why
        await client.resolve(item.id, applied=False, reason="Noted.", by=SRE)
        assert (await send(client, "acme", "second try")).state == "pending"
        with pytest.raises(Refused, match="More than one call has that reference"):
            await client.settle(reference="ref-acme", succeeded=True, by=WEBHOOK)
    assert len(bank.payments) == 2


async def test_a_pending_write_is_not_sent_again_or_counted_as_paid():
    bank = SlowBank()
    tools = [bank.pay_tool(unique_by="to"), Bank().pay_tool(name="mark_paid", side_effect="write")]
    turn = [pay(), pay(to="zed"), call("mark_paid")]
    async with Stack(app_of(tools, turn, pay(to="zed"), pay(cents=5))) as stack:
        view = await (await stack.start()).result()
        duplicate = ("rejected", "duplicate")
        assert outcomes(view) == [
            "pending",
            "pending",
            ("rejected", "precondition_failed"),
            duplicate,
            duplicate,
        ]
        assert "not final" in view.calls[0].answer["message"] and "is pending" in view.calls[3].message
        assert "succeeded: 0. Accepted, and not yet final" in view.summary and len(view.pending_writes) == 2
        await stack.client.settle(reference="ref-acme", succeeded=True, result={"paid": True}, by=WEBHOOK)
        view = await stack.client.show(view.id)
    assert view.calls[0].result == {"paid": True} and "succeeded: 1." in view.summary
    assert len(bank.requests) == 2


@pytest.mark.parametrize(("end", "status"), [({"paid": True}, "succeeded"), (Declined("Closed."), "failed")])
async def test_a_model_can_wait_for_what_the_hook_finds_after_a_restart(end, status):
    bank, answers = SlowBank(), [Pending(), None, RuntimeError()]
    payer = bank.pay_tool()

    @payer.settlement
    def ask(args, ctx):
        assert (ctx.reference, ctx.result) == ("ref-acme", {"payment": 1})
        return answers.pop() if answers else end

    def wait_for_it(prompt):
        return call("wait", seconds=600, reason="The bank.", call_id=last_results(prompt)[0]["call_id"])

    answers[:] = answers[:2] if status == "succeeded" else answers[2:]
    app = App(agents=[Agent("clerk", model=ScriptedModel(pay(), wait_for_it, "Done."), tools=[payer, wait])])
    async with Stack(app) as stack:
        run = await stack.start()
        await run.wait()
        await stack.start_worker()
        view = await run.result()
    assert (view.calls[0].state, view.calls[1].result["status"]) == (status, status)
    assert answers == [] and len(bank.requests) == 1


async def test_reports_count_once_in_any_order_even_before_the_tool_has_returned(database_url):
    bank, noon = SlowBank(), datetime(2026, 1, 1, 12, tzinfo=UTC)
    reports = [
        {"succeeded": True, "at": noon},
        {"succeeded": False, "reason": "R02", "at": noon + timedelta(1)},
    ]
    async with Stack(desk(bank.pay_tool(unique_by="to")), database_url=database_url) as stack:
        client = stack.client
        for number, order in enumerate(dict.fromkeys(permutations([0, 1, "return"]))):
            to, gate = f"vendor{number}", Gate()
            bank.faults = [gate.then(bank.apply)]
            call_id = await client.submit("payments", "pay", {"to": to}, by=ANA, key=to)
            await gate.reached.wait()
            for step in order:
                if step == "return":
                    gate.open()
                    await client.call_result(call_id, parked=True)
                else:
                    await client.settle(reference=f"ref-{to}", by=WEBHOOK, **reports[step])
                    await client.settle(call_id, by=WEBHOOK, **reports[step])
            assert (await client.show_call(call_id)).state in ("failed", "reversed"), order
        assert len(await troubles(client)) == 6 and set(await troubles(client)) == {"bounced", "returned"}


async def test_reports_that_contradict_hold_the_key_until_a_person_has_looked():
    bank = SlowBank()
    async with Stack(desk(bank.pay_tool(unique_by="to"))) as stack:
        client = stack.client
        first = await send(client, "acme")
        for succeeded in (False, True):
            await client.settle(first.id, succeeded=succeeded, by=WEBHOOK)
        [item] = await client.inbox()
        again = await send(client, "acme", "again")
        assert (item.unsettled, again.waiting.kind) == ("contradicted", "business_key")
        await client.resolve(item.id, applied=True, reason="It is on the statement.", by=SRE)
        assert (await client.call_result(again.id)).code == "duplicate"
        assert (await client.show_call(first.id)).state == "succeeded"
    assert len(bank.payments) == 1


async def test_an_overdue_write_opens_one_item_which_its_settlement_closes():
    async with Stack(desk(SlowBank().pay_tool(settles_within=timedelta(milliseconds=1)))) as stack:
        late = await send(stack.client, "acme")
        assert await until(lambda: troubles(stack.client)) == ["overdue"]
        await stack.client.settle(late.id, succeeded=True, by=WEBHOOK)
        assert await troubles(stack.client) == []
        assert (await stack.client.call_result(late.id)).result == {"payment": 1}


async def test_a_report_settles_a_write_whose_reply_was_lost_and_a_reconciler_can_find_it_pending():
    bank = SlowBank()
    found = bank.pay_tool("reconcile", name="wire", reconciler=lambda args, ctx: Pending("ref-wire"))
    async with Stack(App(gateways=[Gateway("payments", tools=[bank.pay_tool(), found])])) as stack:
        client = stack.client
        for tool in ("pay", "wire"):
            stack.lose_reply(tool)
        lost = await send(client, "acme")
        assert lost.state == "uncertain"
        assert (await client.settle(lost.id, succeeded=True, by=WEBHOOK)).call.state == "succeeded"
        wire = await client.call("payments", "wire", {}, by=ANA, key="w")
        assert (wire.state, wire.reference, await client.inbox()) == ("pending", "ref-wire", [])
    assert len(bank.requests) == 2


async def test_one_tenants_webhook_cannot_settle_anothers_write():
    async with Stack(desk(SlowBank().pay_tool())) as stack:
        client, theirs = stack.client, Principal("bank", roles=["settlement"], tenant="b")
        assert (await client.settle(reference="ref-acme", succeeded=False, by=theirs)).state == "kept"
        ours = await send(client, "acme", by=Principal("ana", tenant="a"))
        assert (await client.settle(reference="ref-acme", succeeded=False, by=theirs)).state == "kept"
        with pytest.raises(Forbidden, match="another tenant"):
            await client.settle(ours.id, succeeded=False, by=theirs)
        assert (await client.show_call(ours.id)).state == "pending"
