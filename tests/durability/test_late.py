"""Writes that outlast their timeouts."""

import asyncio
import threading
from datetime import timedelta

import pytest

from counterfoil import Refused, ToolError, tool
from counterfoil.core.conversation import ModelRefused
from counterfoil.testing import Stack, call
from tests.durability.kit import item_of, raising, resolved, seen
from tests.support.bank import ANA, SRE, Bank, Payment, app_of, outcomes, pay, until

BRIEF = timedelta(milliseconds=300)


async def test_a_commit_that_lands_after_a_look_up_found_nothing_is_not_repeated():
    """The timeout is 2 s, a look-up at 3 s finds nothing, and the commit lands at 5 s."""
    bank = Bank()
    clock = asyncio.get_running_loop()

    async def slow(args, ctx):
        clock.call_later(5, bank.apply, args, ctx)
        await asyncio.Event().wait()

    bank.faults = [slow]
    app = app_of(
        [bank.pay_tool("reconcile", timeout=timedelta(seconds=2), late_window=timedelta(seconds=4))], pay()
    )
    async with Stack(app, waits=None) as stack:
        [paid] = (await (await stack.start()).result()).calls
    findings = [lookup.finding for lookup in paid.lookups]
    assert (paid.state, findings[0], findings[-1]) == ("succeeded", "not_applied", "found")
    assert len(bank.requests) == len(bank.payments) == 1


def blocking_tool(bank, release, then, **options):
    @tool(side_effect="write", **{"timeout": BRIEF} | options)
    def pay(args: Payment, ctx):
        """Pays someone."""
        bank.requests.append(ctx)
        if len(bank.requests) > 1:
            return bank.apply(args, ctx)
        release.wait(60)
        return then(args, ctx)

    return pay


@pytest.mark.parametrize("retry", ["reconcile", "idempotent_with_key"])
async def test_nothing_is_resent_while_a_thread_is_still_blocked(retry):
    bank, release = Bank(), threading.Event()
    blocked = blocking_tool(bank, release, bank.apply, retry=retry, timeout=timedelta(seconds=1))
    blocked.reconcile(bank.pay_tool("reconcile").hooks["reconcile"])
    async with Stack(app_of([blocked], pay())) as stack:
        run = await stack.start()
        await seen(run, lambda view: outcomes(view) == ["uncertain"] and bank.requests)
        await asyncio.sleep(1.5)  # thirty late windows
        release.set()
        assert outcomes(await run.result()) == ["succeeded"]
    assert len(bank.requests) == len(bank.payments) == 1


async def test_a_late_success_closes_the_item_that_asked_about_it():
    bank, release = Bank(), threading.Event()
    async with Stack(app_of([blocking_tool(bank, release, bank.apply)], pay())) as stack:
        item = await item_of(run := await stack.start(), "uncertain")
        with pytest.raises(Refused, match="still running"):
            await stack.client.resolve(item.id, applied=False, reason="Not in the books.", by=SRE)
        release.set()
        assert (await run.result()).calls[0].result == {"payment": 1}
        assert await stack.client.inbox() == []


async def test_a_late_refusal_closes_the_item_before_the_call_is_tried_again():
    bank, release = Bank(), threading.Event()
    busy = raising(ToolError("rate_limited", "Later.", retry_after=3600))
    async with Stack(app_of([blocking_tool(bank, release, busy)], pay())) as stack:
        await item_of(run := await stack.start(), "uncertain")
        await stack.client.cancel(run.id, by=SRE)
        release.set()
        await seen(run, lambda view: view.calls[0].state == "failed")
        assert await stack.client.inbox() == []
    assert len(bank.requests) == 1


async def test_a_tool_that_denies_what_a_person_confirmed_opens_an_item():
    bank, release = Bank(), threading.Event()
    refuse = raising(ToolError("business_rule_failed", "No funds."))
    async with Stack(app_of([blocking_tool(bank, release, refuse)], pay())) as stack:
        item = await item_of(run := await stack.start(), "uncertain")
        await stack.client.resolve(item.id, applied=True, reason="It looked paid.", by=SRE)
        await run.result()
        release.set()
        assert "recorded as applied" in (await item_of(run, "uncertain")).why


def look_dead(stack, monkeypatch):
    """As if the worker that made the attempts so far were frozen, and another had taken over."""
    monkeypatch.setattr("counterfoil.core.lifecycle.WORKER_LOST_AFTER", 0.1)
    stack.worker.runtime.liveness.worker = "its successor"


async def test_a_duplicate_by_an_attempt_given_up_for_lost_opens_an_item(monkeypatch):
    bank, release = Bank(), threading.Event()
    blocked = blocking_tool(bank, release, bank.apply)
    blocked.reconcile(bank.pay_tool("reconcile").hooks["reconcile"])
    async with Stack(app_of([blocked], pay())) as stack:
        run = await stack.start()
        await until(lambda: bank.requests)
        look_dead(stack, monkeypatch)
        assert outcomes(await run.result()) == ["succeeded"]
        release.set()
        item = await item_of(run, "uncertain")
        assert item.notice and "duplicate" in item.why and len(bank.payments) == 2
        await stack.client.resolve(item.id, applied=True, reason="Refunded one.", by=SRE)
        assert await stack.client.inbox() == []


async def test_a_success_after_not_applied_corrects_the_ledger_and_takes_its_key_back(monkeypatch):
    bank, release = Bank(), threading.Event()
    async with Stack(app_of([blocking_tool(bank, release, bank.apply, unique_by="to")], pay())) as stack:
        item = await item_of(run := await stack.start(), "uncertain")
        look_dead(stack, monkeypatch)
        await until(lambda: resolved(stack.client, item, applied=False))
        assert outcomes(await run.result()) == [("failed", "dependency_unavailable")]
        release.set()
        assert "recorded as not applied" in (await item_of(run, "uncertain")).why
        assert outcomes(await stack.client.show(run.id)) == ["succeeded"]
        assert outcomes(await (await stack.start()).result()) == [("rejected", "duplicate")]
    assert len(bank.payments) == 1


async def test_a_refused_second_turn_does_not_repeat_or_hide_the_first_turns_email():
    bank, refusals = Bank(), [ModelRefused("HTTP 400")] * 2
    email = bank.pay_tool(name="send_email", side_effect="external")
    async with Stack(app_of([email], call("send_email"), lambda _: refusals.pop())) as stack:
        run = await stack.start(by=ANA)
        await stack.client.retry((await item_of(run, "stuck")).id, by=SRE)
        await until(lambda: not refusals)
        assert "400" in (await item_of(run, "stuck")).why
        await stack.client.cancel(run.id, by=ANA)
        view = await run.result()
    assert outcomes(view) == ["succeeded"] and "Writes that succeeded: 1." in view.summary
    assert len(bank.requests) == 1
