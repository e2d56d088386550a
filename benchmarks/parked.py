"""Many runs parked on approvals, and then all approved. The model is scripted.

python -m benchmarks.parked [RUNS]

Memory and CPU are those of the worker's process, which here also holds the client, but not Temporal or OPA.
"""

import asyncio
import sys
import time

from pydantic import BaseModel
from sqlalchemy import func, select

from benchmarks.gauges import peak_memory, report
from counterfoil import Agent, App, Principal, tool
from counterfoil.store import tables
from counterfoil.testing import ScriptedModel, Stack, call

AT_ONCE = 16
IDLE_SECONDS = 20
APPROVER = Principal("bo", roles=["approver"])


class Payment(BaseModel):
    cents: int


async def each(things, work) -> None:
    queue = iter(things)

    async def lane() -> None:
        for thing in queue:
            await work(thing)

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))


async def count(stack, status: str) -> int:
    """The runs with this status, once none is running."""
    by_status = select(tables.runs.c.status, func.count()).group_by(tables.runs.c.status)
    while "running" in (counts := await stack.client.db.read(lambda tx: dict(tx.execute(by_status).all()))):
        await asyncio.sleep(0.5)
    return counts.get(status, 0)


async def main(runs: int) -> None:
    paid = []

    @tool(side_effect="financial")
    async def invoice_pay(args: Payment, ctx):
        """Pays an invoice."""
        paid.append(ctx.run_id)

    async def park(_: int) -> None:
        await (await stack.start()).wait()

    model = ScriptedModel(call("invoice_pay", cents=100), "Paid.")
    async with Stack(App(agents=[Agent("payer", model=model, tools=[invoice_pay])])) as stack:
        began = time.perf_counter()
        await each(range(runs), park)
        parked, parking = await count(stack, "waiting"), time.perf_counter() - began

        await asyncio.sleep(5)
        used = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        idle, memory = (time.process_time() - used) / IDLE_SECONDS, peak_memory() / 1e6

        began, after = time.perf_counter(), None
        while items := await stack.client.inbox(after=after, limit=500):
            await each(items, lambda item: stack.client.approve(item.id, by=APPROVER))
            after = items[-1].id
        while await count(stack, "waiting"):  # a decision may still be queued
            await asyncio.sleep(0.5)
        completed, finishing = await count(stack, "completed"), time.perf_counter() - began
    once, most = completed == len(paid) == len(set(paid)) == runs, peak_memory() / 1e6
    report(
        ("Parked", f"{parked:,} runs in {parking:.0f} s", f"{runs:,}", parked == runs),
        (
            "Worker memory (peak)",
            f"{memory:.0f} MB parked, {most:.0f} MB by the end",
            "under 500 MB",
            most < 500,
        ),
        ("Worker CPU while parked", f"{idle:.1%} of a core", "under 5%", idle < 0.05),
        ("Approved", f"{completed:,} runs in {finishing:.0f} s", "all, paid once", once),
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
