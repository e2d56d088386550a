"""An airline's rule: the customer says yes before any change. The model and the bank are scripted."""

from datetime import timedelta

import pytest

from counterfoil import App, Approval, Gateway, Principal
from counterfoil.core.errors import Forbidden, Refused
from counterfoil.policies.check import check_rules
from counterfoil.quality.backtest.explain import explain
from counterfoil.quality.backtest.run import backtest
from counterfoil.testing import Stack, decide
from tests.support.bank import ANA, BO, CY, SRE, Bank, app_of, outcomes, pay, rules, until
from tests.support.running import next_item, parked

ASK = 'require_confirmation contains {"reason": "It changes your booking."} if input.tool.name == "pay"'
BOT = Principal("bot", roles=["delegate"])


async def test_only_the_requester_confirms_and_that_approves_nothing(database_url, tmp_path):
    bank, folder = Bank(), rules(tmp_path, ASK)
    app = app_of([bank.pay_tool(approval="always")], pay(), policies=folder)
    async with parked(app, database_url=database_url) as (client, run, item):
        assert (item.kind, item.confirmer, item.why) == ("confirmation", "ana", "It changes your booking.")
        assert [len(await client.inbox(who=who)) for who in (ANA, BO, SRE)] == [1, 0, 0]
        for who in (BO, SRE):
            with pytest.raises(Forbidden, match="only ana"):
                await client.confirm(item.id, by=who)
            with pytest.raises(Forbidden, match="only ana"):
                await client.reject(item.id, by=who, reason="No.")
        with pytest.raises(Refused, match="Use confirm or reject"):
            await client.approve(item.id, by=BO)
        await client.confirm(item.id, by=ANA)
        approval = await next_item(run)
        assert (approval.kind, approval.votes, bank.payments) == ("approval", [], [])
        with pytest.raises(Refused, match="Use approve or reject"):
            await client.confirm(approval.id, by=ANA)
        await client.approve(approval.id, by=BO)
        view = await run.result()
        decisions = [each.body for each in await client.events(run.id) if each.event == "decision_recorded"]
        assert [(each["actor"]["id"], each["verb"]) for each in decisions] == [
            ("ana", "confirm"),
            ("bo", "approve"),
        ]
        assert not (await backtest(client, app, folder)).changes
        told = await explain(client, view.calls[0].id, [folder])
        assert "require_confirmation" in [rule.rule for rule in told.decisions[0].rules]
    assert len(bank.payments) == 1


async def test_an_edit_voids_it_even_if_the_rule_would_no_longer_ask(tmp_path):
    bank = Bank()
    large = rules(tmp_path, 'require_confirmation contains {"reason": "Large."} if input.amount > 50')
    app = app_of([bank.pay_tool(approval=Approval(quorum=2))], pay(), policies=large)
    async with parked(app) as (client, run, item):
        await client.confirm(item.id, by=ANA)
        approval = await next_item(run)
        await client.approve(approval.id, by=BO, edits={"cents": 40})
        [second] = await until(lambda: client.inbox(kind="confirmation"))
        await client.approve(f"{approval.id}.2", by=CY, edits={"cents": 30})
        with pytest.raises(Refused, match="withdrawn"):
            await client.confirm(second.id, by=ANA)
        [third] = await until(lambda: client.inbox(kind="confirmation"))
        await client.approve(f"{approval.id}.3", by=BO)
        assert (third.args["cents"], bank.payments) == (30, [])
        await client.confirm(third.id, by=ANA)
        await run.result()
    assert [payment["cents"] for payment in bank.payments] == [30]


async def test_a_changed_preview_asks_again_and_a_dry_run_asks_nobody():
    bank, fare = Bank(), {"difference": 20}
    payer = bank.pay_tool(confirm=True)
    payer.preview(lambda args, ctx: dict(fare))
    async with parked(app_of([payer], pay(), pay(dry_run=False))) as (client, run, item):
        fare["difference"] = 900
        await client.confirm(item.id, by=ANA)
        again = await next_item(run)
        assert (again.previous.preview, again.preview) == ({"difference": 20}, {"difference": 900})
        await client.reject(again.id, by=ANA, reason="Too dear.")
        view = await run.result()
    assert outcomes(view) == ["previewed", ("rejected", "approval_rejected")]
    assert not bank.payments


async def test_silence_never_confirms():
    bank = Bank()
    tools = [bank.pay_tool(confirm=True)]
    app = App(agents=app_of(tools, pay()).agents.values(), gateways=[Gateway("desk", tools=tools)])
    async with Stack(app, approvals_expire=timedelta(milliseconds=300)) as stack:
        call = await stack.client.call("desk", "pay", {"cents": 5}, by=ANA, key="k")
        view = await (await stack.start(by=ANA)).result()
        for ended in (view.calls[0], await stack.client.call_result(call.id)):
            assert (ended.code, "did not confirm" in ended.message) == ("approval_expired", True)
    assert not bank.payments


async def test_in_a_session_a_delegate_cannot_confirm_for_its_person(tmp_path):
    bank = Bank()
    verified = rules(tmp_path, 'require_confirmation contains {"reason": "Sure?", "verified": true}')
    async with Stack(App(gateways=[Gateway("desk", tools=[bank.pay_tool()])], policies=verified)) as stack:
        client = stack.client
        call = await client.call("desk", "pay", {}, by=BOT, on_behalf_of="Ana", key="k")
        assert call.waiting.kind == "confirmation"
        for who, why in ((BOT, "only Ana"), (ANA, "verified")):
            with pytest.raises(Forbidden, match=why):
                await client.confirm(call.waiting.item_id, by=who)
        await client.confirm(call.waiting.item_id, by=Principal("ana", via="oidc"))
        assert (await client.call_result(call.id)).state == "succeeded"
    assert len(bank.payments) == 1


async def test_decide_and_the_check_know_it(tmp_path):
    app = app_of(tools := [Bank().pay_tool()], policies=rules(tmp_path, ASK))
    assert (await decide(app, "pay", {}, by=ANA)).verdict == "needs_confirmation"
    assert (await decide(app, "pay", {}, by=ANA, call={"confirmed": True})).verdict == "allow"
    for wrong in ('{"reason": "Sure?", "role": "boss"}', '{"expires": 60}'):
        problems = await check_rules(tools, [rules(tmp_path, f"require_confirmation contains {wrong}")])
        assert [problem.code for problem in problems] == ["wrong-shape"]
