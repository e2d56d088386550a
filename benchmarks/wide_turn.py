"""Time one turn of 200 calls from a catalog of 500 tools: python -m benchmarks.wide_turn"""

import asyncio
import time

from counterfoil import Agent, App, Principal, tool
from counterfoil.testing import ScriptedModel, Stack, call, task_of

CALLS, TOOLS = 200, 500
KINDS = ("read", "write", "financial")


async def record(number: int) -> dict:
    """Handles one record."""
    return {"number": number}


def respond(prompt):
    kind = KINDS.index(task_of(prompt))
    return (
        [call(f"tool_{kind + 3 * (n % 150)}", number=n) for n in range(CALLS)]
        if prompt.turn == 1
        else "Done."
    )


async def main():
    began = time.perf_counter()

    def lap(what):
        nonlocal began
        print(f"{what}: {time.perf_counter() - began:.2f} s")
        began = time.perf_counter()

    tools = [tool(side_effect=KINDS[n % 3], name=f"tool_{n}")(record) for n in range(TOOLS)]
    async with Stack(
        App(agents=[Agent("books", model=ScriptedModel.from_function(respond), tools=tools)])
    ) as stack:
        lap(f"Declaring {TOOLS} tools, and starting Temporal and a worker")
        for kind, what in (("read", "reads, together"), ("write", "writes, in order")):
            view = await (await stack.start(kind)).result()
            assert [each.state for each in view.calls] == ["succeeded"] * CALLS
            lap(f"{CALLS} {what}")
        run = await stack.start("financial")
        await run.wait()
        items = await stack.client.inbox()
        assert len(items) == CALLS
        lap(f"Opening {CALLS} approvals")
        for item in items:
            await stack.client.approve(item.id, by=Principal("bo", roles=["approver"]))
        assert not (await run.result()).unsuccessful_writes
        lap("Approving and making them, one after another")


if __name__ == "__main__":
    asyncio.run(main())
