"""Conversations on SQLite, whose messages, events and approvals all wake their runs at once."""

import json

from benchmarks.chaos.payments import payment_tool
from benchmarks.chaos.scenario import SQLITE, Scenario
from counterfoil import Agent, Principal, wait
from counterfoil.models.scripted import ScriptedModel, call

MESSAGES = 8
TOOL = payment_tool("idempotent_with_key", "approved", approval="always")
_ANA = Principal("ana")


def do_as_told(prompt):
    """A message is [tool, arguments], or else a number to say back."""
    if not prompt.said:
        return "Done."
    told = json.loads(prompt.said[-1])
    return call(told[0], **told[1]) if isinstance(told, list) else str(told)


async def play(soak, id, dice):
    await soak.start("chat", "0", id=id, by=_ANA)
    await soak.finish(id)
    for n in range(1, MESSAGES + 1):
        ref = f"{id}/{n}"
        sleep = ["wait", {"seconds": 3600, "reason": "The bank's word.", "event": f"paid-{n}"}]
        told = dice.choice([n, sleep, [TOOL.name, {"ref": ref}]])
        await soak.client.message(id, json.dumps(told), by=_ANA)
        if told is sleep:
            await soak.client.send_event(id, f"paid-{n}", by=_ANA)
        elif told != n:
            soak.plan(TOOL.name, ref)
        await soak.finish(id)
        if (output := (await soak.client.show(id)).output) != (str(n) if told == n else "Done."):
            soak.wrong.append(f"{id} answered message {n} with {output!r}.")
            return


SCENARIO = Scenario(
    play=play,
    weight=60,
    phases=[SQLITE],
    agents=[Agent("chat", model=ScriptedModel.from_function(do_as_told), tools=[TOOL, wait])],
    asks={("approval", TOOL.name)},
)
