"""A conversation that holds many tokens from its first turn on, and runs 100 turns with nothing dropped.

python -m benchmarks.long_conversation [TOKENS]

The model is scripted and counts four bytes as a token. Each tenth turn ends the run; a message reopens it.
"""

import asyncio
import sys
import time

from pydantic import BaseModel

from benchmarks.gauges import MIB, history_sizes, peak_memory, report, stored_bytes
from counterfoil import Agent, App, tool
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.testing.stack import TESTER

TURNS = 100


class Page(BaseModel):
    number: int


@tool(side_effect="read")
async def page_get(args: Page, ctx):
    """Reads a page."""
    return "word " * 200


async def main(tokens: int) -> None:
    seen = []

    def respond(prompt):
        seen.append(len(prompt.history))
        return call("page_get", number=prompt.turn) if prompt.turn % 10 else "What next?"

    app = App(agents=[Agent("talk", model=ScriptedModel.from_function(respond), tools=[page_get])])
    async with Stack(app) as stack:
        began, run = time.perf_counter(), await stack.start("abc " * tokens)
        history = sum(await history_sizes(stack, run.id))
        while (view := await run.result()).spent.turns < TURNS:
            await stack.client.message(run.id, "Go on.", by=TESTER)
            history += sum(await history_sizes(stack, run.id))
        seconds, stored = time.perf_counter() - began, stored_bytes(stack)
    turns, whole = view.spent.turns, view.status == "completed" and seen == list(range(TURNS))
    report(
        ("Conversation", f"{turns} turns of {view.spent.tokens // turns:,} tokens", "nothing dropped", whole),
        ("History, all executions", f"{history / MIB:.2f} MiB", "under 1 MiB", history < MIB),
        ("Time a turn", f"{seconds * 1000 / turns:.0f} ms", "", None),
        ("Storage", f"{stored / 1e6:.1f} MB", "", None),
        ("Worker memory (peak)", f"{peak_memory() / 1e6:.0f} MB", "", None),
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 200_000))
