"""Late settlement across deploys, retries and undos. The bank is scripted, and payments are counted there."""

import asyncio
from datetime import timedelta

import pytest

from counterfoil import Agent, App, File, Gateway, Pending, Refused, ToolError
from counterfoil.programs import free_port
from counterfoil.store import files
from counterfoil.store.settlement import count_pending
from counterfoil.testing import ScriptedModel, Stack, call
from tests.audit.test_notifications import hooks as hooks
from tests.money.test_settlement import WEBHOOK, SlowBank, desk, send, troubles
from tests.ops.kit import Scrape
from tests.support.bank import ANA, SRE, Bank, app_of, pay, until


async def in_state(client, call_id, state):
    async def reached():
        return (await client.show_call(call_id)).state == state

    await until(reached)


def backlog(client):
    return client.db.read(lambda tx: count_pending(tx, client.settings.task_queue))


async def test_a_hook_that_a_deploy_adds_is_asked_about_the_write_of_a_sub_agent_long_gone():
    def app(payer):
        helper = Agent("helper", description="Pays.", model=ScriptedModel(pay(), "Sent."), tools=[payer])
        model = ScriptedModel(call("helper", task="Pay."), "Done.")
        return App(agents=[Agent("clerk", model=model, tools=[helper])])

    asked = SlowBank().pay_tool()
    asked.settlement(lambda args, ctx: {"advice": File(b"Paid in full.", name="advice.txt")})
    async with Stack(app(SlowBank().pay_tool())) as stack:
        client = stack.client
        view = await (await stack.start()).result()
        [payment] = view.pending_writes
        assert view.calls[0].result["writes"][0]["status"] == "pending"
        assert await backlog(client) == (1, 0)
        with pytest.raises(Refused, match="cannot hold a file"):
            await client.settle(payment.id, succeeded=True, result=[File(b"x", name="a.txt")], by=WEBHOOK)
        await stack.start_worker(app(asked))
        advice = (await client.call_result(payment.id)).result["advice"]
        assert (await client.db.look(view.id, lambda tx: files.find(tx, advice))).name == "advice.txt"
        assert await backlog(client) == (0, 0)


async def test_a_hook_that_hangs_fails_or_passes_on_a_bad_record_settles_nothing_and_delays_no_other():
    payer, asked = SlowBank().pay_tool(timeout=timedelta(hours=1)), []

    @payer.settlement
    async def ask(args, ctx):
        asked.append(args.to)
        if args.to == "hangs":
            await asyncio.Event().wait()
        return {"status": {"unread": "failed", "good": "paid"}[args.to]}

    async with Stack(desk(payer)) as stack:
        client = stack.client
        open_ones = [await send(client, to) for to in ("hangs", "raises", "unread")]
        await until(lambda: asked.count("unread") > 1 and asked.count("raises") > 1)
        assert (await client.call_result((await send(client, "good")).id)).state == "succeeded"
        assert [(await client.show_call(each.id)).state for each in open_ones] == ["pending"] * 3


async def test_a_failure_reported_between_attempts_does_not_hide_the_next_ones_acceptance():
    async def busy(args, ctx):
        await client.settle(ctx.call_id, succeeded=False, by=WEBHOOK)
        raise ToolError("rate_limited", "Slow down.")

    bank = SlowBank(busy)
    async with Stack(desk(bank.pay_tool(unique_by="to"))) as stack:
        client = stack.client
        call_id = await client.submit("payments", "pay", {"to": "acme"}, by=ANA, key="k")
        await in_state(client, call_id, "pending")
        await client.settle(call_id, succeeded=False, by=WEBHOOK)
        assert await troubles(client) == ["contradicted"]
        assert (await send(client, "acme", "again")).code == "duplicate"
    assert len(bank.payments) == 1


async def test_a_pending_undo_reverses_nothing_and_one_that_comes_back_lets_the_write_stand_again(
    database_url,
):
    payer = Bank().pay_tool(unique_by="to")
    payer.undo(lambda args, ctx: Pending(ctx.call_id))
    async with Stack(app_of([payer], pay()), database_url=database_url) as stack:
        client = stack.client
        view = await (await stack.start()).result()
        [write] = view.calls

        async def undo():
            return await (await client.undo(view.id, by=SRE)).result()

        async def standing():
            again = await (await stack.start()).result()
            return (await client.show_call(write.id)).state, again.calls[0].code

        [refund] = (await undo()).calls
        assert (await undo()).calls == [] and await standing() == ("succeeded", "duplicate")
        await client.settle(refund.id, succeeded=True, by=WEBHOOK)
        assert (await client.show_call(write.id)).state == "reversed"
        await client.settle(refund.id, succeeded=False, reason="R03", by=WEBHOOK)
        assert await standing() == ("succeeded", "duplicate")
        assert [each.state for each in (await undo()).calls] == ["pending"]


async def test_reports_that_race_their_tools_returns_on_postgresql_each_count_once(postgres_url):
    bank, reports = SlowBank(), []

    async def with_its_webhook(args, ctx):
        for _ in range(2):
            settling = client.settle(reference=f"ref-{args.to}", succeeded=False, reason="R01", by=WEBHOOK)
            reports.append(asyncio.create_task(settling))
        return bank.apply(args, ctx)

    bank.faults = [with_its_webhook] * 12
    app = App(gateways=[Gateway("payments", tools=[bank.pay_tool(unique_by="to")])])
    async with Stack(app, database_url=postgres_url) as stack:
        client = stack.client
        sent = await asyncio.gather(*(send(client, f"vendor{n}") for n in range(12)))
        await asyncio.gather(*reports)
        assert {(await client.show_call(each.id)).state for each in sent} == {"failed"}
        assert await troubles(client) == ["bounced"] * 12 and await backlog(client) == (0, 0)


async def test_an_overdue_write_and_its_bounce_are_announced_and_gauged_as_what_they_are(hooks):
    (hook, posts), address = hooks, f"127.0.0.1:{free_port()}"
    app = desk(SlowBank().pay_tool(settles_within=timedelta(milliseconds=1)))
    async with Stack(app, notify=f"operator={hook}/pager", metrics_address=address) as stack:
        late = await send(stack.client, "acme")
        await until(lambda: posts)
        waiting = await Scrape.of(address)
        await stack.client.settle(late.id, succeeded=False, reason="CANARY", by=WEBHOOK)
        await until(lambda: posts[1:])
        ended = await Scrape.of(address)
    assert [(each("pending_writes"), each("overdue_writes")) for each in (waiting, ended)] == [(1, 1), (0, 0)]
    assert [post["title"] for _, post in posts] == ["A write has not settled in time", "A write has bounced"]
    assert "CANARY" not in str(posts)
