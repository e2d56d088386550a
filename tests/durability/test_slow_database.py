"""A database that answers late delays calls. It cuts none short, and no decision goes stale in its queue."""

import asyncio
from datetime import timedelta

from sqlalchemy import make_url

from counterfoil.testing import Stack
from tests.durability.kit import Link, through
from tests.support.bank import ANA, Bank, app_of, outcomes, pay, rules


class SlowLink(Link):
    """While `lag` is set, holds back by so many seconds each request that has `marker` in it."""

    lag, marker = 0, b""

    async def _pass(self, reader, writer, sender=None):
        await super()._pass(_Lagging(reader, self) if sender else reader, writer, sender)


class _Lagging:
    def __init__(self, reader, link):
        self._reader, self._link = reader, link

    async def read(self, size):
        data = await self._reader.read(size)
        if self._link.lag and self._link.marker in data:
            lag, self._link.lag = self._link.lag, 0
            await asyncio.sleep(lag)
        return data


async def test_a_tool_gets_its_whole_timeout_however_long_its_intent_took_to_commit(
    postgres_url, server_loop
):
    async def slowly(args, ctx):
        await asyncio.sleep(0.5)
        return bank.apply(args, ctx)

    def slow_down(args, ctx):
        link.lag = 0 if bank.requests else 1.8

    bank = Bank(slowly)
    payer = bank.pay_tool(timeout=timedelta(seconds=1.5))
    payer.resource(slow_down)
    with server_loop.wrap_async_context_manager(SlowLink(make_url(postgres_url).port)) as link:
        link.marker = b"attempt_started"
        async with Stack(app_of([payer], pay()), database_url=through(link, postgres_url)) as stack:
            view = await (await stack.start(by=ANA)).wait()
    assert (outcomes(view), link.lag, len(bank.payments)) == (["succeeded"], 0, 1)


FROZEN = 'deny contains {"code": "frozen", "message": "It is frozen."} if input.resource.frozen == true'


async def test_a_decision_that_aged_on_its_way_to_the_database_is_made_again(
    postgres_url, server_loop, tmp_path
):
    bank, readings = Bank(), []

    def frozen_just_after_it_is_read(args, ctx):
        readings.append({"frozen": bool(readings)})
        link.lag = 0 if readings[-1]["frozen"] else 2.5
        return readings[-1]

    payer = bank.pay_tool(unique_by="to")
    payer.resource(frozen_just_after_it_is_read)
    app = app_of([payer], pay(), policies=rules(tmp_path, FROZEN))
    with server_loop.wrap_async_context_manager(SlowLink(make_url(postgres_url).port)) as link:
        link.marker = b"tool:pay"  # its lock, which the intent's transaction takes
        async with Stack(app, database_url=through(link, postgres_url)) as stack:
            view = await (await stack.start(by=ANA)).wait()
    assert (view.calls[0].answer.get("reason"), bank.payments) == ("frozen", [])
