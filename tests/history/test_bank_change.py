"""The ready-made rule on the real stack. Payments are counted at the scripted back end."""

import asyncio
import itertools
import secrets
from datetime import UTC, datetime, timedelta

import pytest

from counterfoil import Principal
from counterfoil.core.errors import Forbidden
from counterfoil.core.marks import party_key
from counterfoil.quality.backtest.run import backtest
from counterfoil.testing import Stack, decide
from counterfoil.worker.worker import run_worker
from tests.history.vendors import BANK_CHANGE, Vendors
from tests.support.bank import ANA, BO, CY, until

MAL, DEE, EVE = (Principal(name, roles=["approver"]) for name in ("mal", "dee", "eve"))
BOT = Principal("bot", roles=["delegate", "approver"])


class Desk:
    def __init__(self, client):
        self.client = client
        self.amounts = itertools.count(1)  # so that no payment looks like a repeat

    async def send(self, tool, args, by, **options):
        key = secrets.token_hex(4)
        return await self.client.call("payables", tool, args, by=by, key=key, session=key, **options)

    async def pay(self, vendor, cents=None, by=ANA):
        return await self.send("vendor_pay", {"vendor": vendor, "cents": cents or next(self.amounts)}, by)

    async def change(self, vendor, iban="new", risk=0, by=MAL, **options):
        return await self.send(
            "vendor_set_bank", {"vendor": vendor, "iban": iban, "risk": risk}, by, **options
        )

    async def told(self, call):
        ended = await self.client.call_result(call.id)
        return ended.message or ended.state


async def test_a_change_stops_payments_for_48_hours_and_its_people_never_approve(database_url, tmp_path):
    vendors = Vendors()
    async with Stack(vendors.app(tmp_path), database_url=database_url) as stack:
        client, desk = stack.client, Desk(stack.client)
        waiting = await desk.pay("acme 1", 9000)
        change = await desk.change("ACME1", risk=1, by=BOT, on_behalf_of="mal")
        assert "under way" in await desk.told(await desk.pay("acme 1"))
        await client.approve(change.waiting.item_id, by=BO, edits={"iban": "newer"})
        assert await desk.told(change) == "succeeded"
        await client.approve(waiting.waiting.item_id, by=CY)
        assert "last 48 hours" in await desk.told(waiting)
        assert await desk.told(await desk.pay("other")) == "succeeded"

        await desk.change("slow", "later")
        rejected = await desk.change("kept", risk=1)
        await client.reject(rejected.waiting.item_id, by=BO, reason="No.")
        assert await desk.told(await desk.pay("kept")) == "succeeded"
        assert not vendors.paid("acme 1")

        stack.now = datetime.now(UTC) + timedelta(hours=49)
        assert "under way" in await desk.told(await desk.pay("slow"))
        large = await desk.pay("acme 1", 9001)
        for who in (BOT, MAL, BO):
            with pytest.raises(Forbidden, match="excludes"):
                await client.approve(large.waiting.item_id, by=who)
        await client.approve(large.waiting.item_id, by=CY)
        assert await desk.told(large) == "succeeded"

        # The vote was cast before its voter made a change.
        again = await desk.pay("acme 1", 9002)
        await desk.change("acme 1", by=DEE)
        await client.approve(again.waiting.item_id, by=DEE)
        await until(lambda: client.inbox(who=EVE, run_id=again.run_id))
        assert len(vendors.paid("acme 1")) == 1


async def test_tenants_are_apart_and_backtest_finds_what_the_rule_would_have_stopped(tmp_path):
    vendors = Vendors()
    north, south = (Principal("ana", tenant=name) for name in ("north", "south"))
    async with Stack(vendors.app()) as stack:
        desk = Desk(stack.client)
        await desk.pay("acme", by=north)
        await desk.change("acme", by=north)
        later = [await desk.pay("acme", by=who) for who in (north, south, ANA)]
        app = vendors.app(tmp_path)
        report = await backtest(stack.client, app, [tmp_path, BANK_CHANGE])
        assert {(each.kind, each.call) for each in report.changes} == {
            ("newly_denied", later[0].id),
            ("newly_denied", later[2].id),
        }
        await stack.start_worker(app)
        states = [(await desk.pay("acme", by=who)).state for who in (north, south, ANA)]
        assert states == ["rejected", "succeeded", "rejected"]


async def test_on_two_workers_no_payment_reaches_an_account_that_was_changed_beside_it(
    postgres_url, tmp_path
):
    vendors = Vendors()
    app = vendors.app(tmp_path)
    async with Stack(app, database_url=postgres_url) as stack, run_worker(app, stack.settings):
        desk, vendors.slow["held"] = Desk(stack.client), asyncio.Event()
        paying = asyncio.create_task(desk.pay("held"))
        await until(lambda: "held" in vendors.arrived)
        changing = asyncio.create_task(desk.change("held"))

        async def change_waits():
            return [c for c in await stack.client.calls(tool="vendor_set_bank") if c.waiting or c.ended_at]

        await until(change_waits)
        vendors.slow["held"].set()
        assert [call.state for call in await asyncio.gather(paying, changing)] == ["succeeded"] * 2
        assert vendors.paid("held") == ["old"]

        names = [f"v{number}" for number in range(8)]
        await asyncio.gather(*(send(name) for name in names for send in (desk.pay, desk.change)))
    assert {vendors.accounts[name] for name in names} == {"new"}
    assert {account for _, account in vendors.payments} == {"old"}


async def test_a_change_that_lands_after_policy_has_allowed_a_payment_still_stops_it(tmp_path):
    vendors = Vendors()
    async with Stack(vendors.app(tmp_path)) as stack:
        desk, policy, raced = Desk(stack.client), stack.worker.runtime.policy, []
        ask = policy.decide

        async def slowly(input):
            decision = await ask(input)
            if input["tool"]["name"] == "vendor_pay" and not raced:
                raced.append(await desk.change("acme"))
            return decision

        policy.decide = slowly
        assert "last 48 hours" in await desk.told(await desk.pay("acme"))
    assert not vendors.payments


async def test_decide_takes_the_latest_write(tmp_path):
    latest = {"vendor_set_bank": {"settled": True, "at": 0, "people": ["mal"]}}
    args = {"vendor": "acme", "cents": 9000}
    decision = await decide(Vendors().app(tmp_path), "vendor_pay", args, by=ANA, latest=latest)
    assert [need.exclude for need in decision.requirements] == [("mal",)]


def test_a_respelt_party_is_the_same_party():
    spellings = [
        "DE89370400440532013000",
        "de89 3704 0044\u00a00532 0130 00",
        "DE89-3704-0044-0532\u200b013000",
    ]
    assert len({party_key(each, "salt") for each in spellings}) == 1
    assert party_key("1-11", "salt") != party_key("11-1", "salt")
