"""Async tools that await a thread, which may send its request long after the tool was cancelled."""

import asyncio
import json
import random
import time

import anyio.to_thread

from benchmarks.chaos.payments import LATE_WINDOW, TIMEOUT, ask_blocking, one_run_of, payment_tool
from benchmarks.chaos.scenario import POSTGRESQL, Scenario


def from_a_busy_pool(request):
    """As a client that has to wait for a connection: a third of first attempts, past the late window."""
    fields = json.loads(request)
    if fields["attempt"] == 1 and random.Random(fields["ref"]).random() < 1 / 3:
        time.sleep(TIMEOUT + LATE_WINDOW + 3)
    return ask_blocking(request)


async def through_asyncio(request):
    return await asyncio.to_thread(from_a_busy_pool, request)


async def through_anyio(request):
    return await anyio.to_thread.run_sync(from_a_busy_pool, request)


TOOLS = [payment_tool("reconcile", send.__name__, send=send) for send in (through_asyncio, through_anyio)]
SCENARIO = Scenario(play=one_run_of(TOOLS, 1), weight=3, phases=[POSTGRESQL], tools=TOOLS)
