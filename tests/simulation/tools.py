"""The one tool of the walks, under each contract and in each way that its author could write it."""

import asyncio
import threading
from datetime import timedelta
from functools import cache

from pydantic import BaseModel

from counterfoil import tool
from tests.simulation.bank import KEY_LIFETIME, LATE_WINDOW, TIMEOUT

RETRIES = ("idempotent", "idempotent_with_key", "reconcile", "never")


class Payment(BaseModel):
    invoice: str
    amount: int


def _returned(request):
    if isinstance(request.reply, BaseException):
        raise request.reply
    return request.reply


async def awaiting(args, ctx):
    """Ends when it is cancelled at its deadline."""
    replied = asyncio.Event()
    request = ctx.deps.send(ctx, replied.set)
    try:
        await replied.wait()
    except asyncio.CancelledError:
        ctx.deps.world.cut_off(request)
        request.end(ctx.deps.loop.time(), None)
        raise
    return _returned(request)


def blocking(args, ctx):
    """Stays in its thread, whatever the deadline."""
    replied = threading.Event()
    request = ctx.deps.send(ctx, replied.set)
    ctx.deps.loop.park(replied)
    return _returned(request)


async def awaiting_a_thread(args, ctx):
    """Ends when it is cancelled, while its thread goes on."""
    replied = threading.Event()
    request = ctx.deps.send(ctx, replied.set)
    try:
        await asyncio.to_thread(ctx.deps.loop.park, replied)
    except asyncio.CancelledError:
        ctx.deps.world.cut_off(request)
        raise
    return _returned(request)


async def reconcile(args, ctx):
    return await ctx.deps.search()


def some_tool(dice, retry):
    reconciler = retry == "reconcile" or (retry != "never" and dice.random() < 0.5)
    return pay(retry, reconciler, dice.choice([awaiting, blocking, awaiting_a_thread]))


@cache
def pay(retry, reconciler=False, function=awaiting):
    made = tool(
        name="pay",
        description="Pay an invoice.",
        arguments=Payment,
        side_effect="financial",
        approval="never",
        amount="amount",
        unique_by="invoice",
        retry=retry,
        max_attempts=4,
        timeout=timedelta(seconds=TIMEOUT),
        late_window=timedelta(seconds=LATE_WINDOW),
        key_lifetime=timedelta(seconds=KEY_LIFETIME),
    )(function)
    if reconciler:
        made.reconcile(reconcile)
    return made
