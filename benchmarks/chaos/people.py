"""A scripted operator and approver, who decide as careful people would."""

import asyncio
import time
from contextlib import suppress

from benchmarks.chaos.payments import LATE_WINDOW
from counterfoil import Principal, Refused
from counterfoil.core.errors import SetupError

_STAFF = Principal("script", roles=["operator", "approver"])


async def patiently(request):
    """Clients are told of an outage, and may ask again."""
    while True:
        with suppress(SetupError):
            return await request()
        await asyncio.sleep(0.5)


async def attend_to_the_inbox(client, backend):
    async def decide(item):
        with suppress(Refused, SetupError):
            if item.kind == "uncertain":
                await _resolve(client, backend, item)
            elif item.kind == "approval":
                await _vote(client, item)
            else:  # nothing should get stuck, and the soak fails on it without waiting
                await client.cancel(item.run_id, by=_STAFF)

    while True:
        await asyncio.gather(*map(decide, await patiently(client.inbox)), asyncio.sleep(0.5))


async def _resolve(client, backend, item):
    """Say "not applied" only if the books are still empty once the back end can no longer apply it."""
    ref = item.args["ref"]
    applied = backend.books[ref] > 0
    too_late = time.time() > item.call.attempts[-1].deadline.timestamp() + LATE_WINDOW
    if applied or (too_late and ref not in backend.deferred):
        await client.resolve(item.id, applied=applied, reason="Read the books.", by=_STAFF)


async def _vote(client, item):
    if item.repeats and (await client.show_call(item.repeats)).args["ref"] == item.args["ref"]:
        await client.reject(item.id, reason="It is the same payment.", by=_STAFF)
    else:
        await client.approve(item.id, by=_STAFF)
