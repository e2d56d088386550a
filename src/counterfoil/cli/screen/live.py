"""Following a run: its steps as they happen, and what it waits for whenever it falls quiet."""

import asyncio

from counterfoil.cli.screen.items import say_what_to_type
from counterfoil.cli.screen.steps import Steps
from counterfoil.cli.screen.text import Screen, command, when
from counterfoil.client import Client, RunView
from counterfoil.client.views import WaitView
from counterfoil.core.runs import OPEN

QUEUED = (
    "No worker is up, so this is queued until one is. Start one with `counterfoil dev APP` or `worker APP`."
)

_QUIET_SECONDS = 0.3


async def watch(client: Client, run_id: str, screen: Screen, *, until_parked: bool) -> None:
    steps, position = Steps(screen), 0
    records = client.follow(run_id)
    upcoming = asyncio.ensure_future(anext(records, None))
    told: set[str] = set()
    try:
        while True:
            await asyncio.wait([upcoming], timeout=_QUIET_SECONDS)
            if upcoming.done():
                if (record := upcoming.result()) is None:
                    return
                steps.tell(record)
                position, upcoming = record.position, asyncio.ensure_future(anext(records, None))
                continue
            run = await client.show(run_id, last_calls=0)
            if run.status not in OPEN or await client.events(run_id, after=position, limit=1):
                continue  # the steps come first
            told = await _tell_waits(client, run, screen, told)
            if until_parked and run.status == "waiting":
                return
    finally:
        upcoming.cancel()


async def _tell_waits(client: Client, run: RunView, screen: Screen, told: set[str]) -> set[str]:
    waits = {f"{wait.item_id} {wait.why}": wait for wait in run.waiting}
    for key, wait in waits.items():
        if key not in told:
            await _tell_wait(client, wait, screen)
    if await client.worker_is_up():
        return set(waits)
    if QUEUED not in told:
        screen.hang("  ", (QUEUED, "yellow"))
    return {*waits, QUEUED}


async def _tell_wait(client: Client, wait: WaitView, screen: Screen) -> None:
    item = await client.item(wait.item_id) if wait.item_id else None
    why = item.why if item and item.kind != "approval" else wait.why
    until = f"  {'expires' if item else 'ends'} {when(wait.until)}" if wait.until else ""
    screen.hang(("  Waiting: ", "yellow"), why, (until, "dim"))
    if item:
        screen.say("    ", command("inbox", item.id))
        say_what_to_type(screen, item, indent="    ")
