"""Shorthand for tests that need one run."""

from contextlib import asynccontextmanager

from counterfoil.testing import Stack
from tests.support.bank import ANA


async def finished(app, **options):
    async with Stack(app, **options) as stack:
        view = await (await stack.start(by=ANA)).wait()
    assert view.status != "waiting", view.summary
    return view


@asynccontextmanager
async def parked(app, *, lose=None, **options):
    """Gives the client, a run of Ana's that is waiting, and its first item."""
    async with Stack(app, **options) as stack:
        if lose:
            stack.lose_reply(lose)
        run = await stack.start(by=ANA)
        yield stack.client, run, await next_item(run)


async def next_item(run):
    view = await run.wait()
    assert view.status == "waiting", view.summary
    return await run.client.item(view.waiting[0].item_id)
