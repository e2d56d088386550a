"""Many writes that wait to settle. The model and the bank are scripted.

python -m benchmarks.pending [WRITES]

One run is real, and the rest are copies of its rows. Memory and CPU are those of the worker's process, which
here also holds the client, but not Temporal or OPA.
"""

import asyncio
import sys
import time
from functools import partial

from sqlalchemy import select

from benchmarks.gauges import peak_memory, report
from counterfoil import Agent, App, Pending, Principal, tool
from counterfoil.ledger.settlement import reference_key
from counterfoil.store import tables
from counterfoil.store.settlement import OVERDUE, count_pending
from counterfoil.testing import ScriptedModel, Stack, call

ORIGINAL = "original-run"
AT_ONCE = 1_000
SECONDS = 20
WEBHOOK = Principal("bank", roles=["settlement"])


def copy_run(numbers: range, tx) -> None:
    """Add copies of the original run, with its call and its timers. Nobody asks after them for a day."""
    key = reference_key(tx, ORIGINAL)
    for table, column in ((tables.runs, "id"), (tables.calls, "run_id"), (tables.outbox, "id")):
        for row in tx.execute(select(table).where(table.c[column].contains(ORIGINAL))).mappings().all():
            for name in map("run-{}".format, numbers):
                own_key = reference_key(tx, name)
                copy = {
                    field: value.replace(ORIGINAL, name).replace(key, own_key)
                    if type(value) is str
                    else value
                    for field, value in row.items()
                }
                tx.insert(table, **copy | ({"due": tx.now + 86_400} if table is tables.outbox else {}))


def make_all_due(tx) -> None:
    tx.execute(tables.outbox.update().where(tables.outbox.c.topic != OVERDUE).values(due=tx.now))


async def main(writes: int) -> None:
    asked = 0

    @tool(side_effect="financial", approval="never")
    async def invoice_pay(cents: int, ctx):
        """Pays an invoice."""
        return Pending(ctx.run_id)

    @invoice_pay.settlement
    async def ask(args, ctx):
        nonlocal asked
        asked += 1
        return Pending()

    model = ScriptedModel(call("invoice_pay", cents=100), "Sent.")
    async with Stack(App(agents=[Agent("payer", model=model, tools=[invoice_pay])])) as stack:
        client, queue = stack.client, stack.settings.task_queue
        await (await client.start("payer", "Pay.", by=Principal("ana"), id=ORIGINAL)).result()
        before = peak_memory()
        for first in range(1, writes, AT_ONCE):
            await client.db.write(partial(copy_run, range(first, min(first + AT_ONCE, writes))))

        await asyncio.sleep(SECONDS / 4)
        used = time.process_time()
        await asyncio.sleep(SECONDS)
        idle = (time.process_time() - used) / SECONDS
        temporal = (await client.workflows()).temporal
        workflows = (
            await temporal.count_workflows(f"TaskQueue='{queue}' AND ExecutionStatus='Running'")
        ).count

        began = time.perf_counter()
        pending, _ = await client.db.read(lambda tx: count_pending(tx, queue))
        counted = time.perf_counter()
        settled = await client.settle(reference=f"run-{writes - 1}", succeeded=True, by=WEBHOOK)
        settling = time.perf_counter() - counted

        asked = 0
        await client.db.write(make_all_due)
        await asyncio.sleep(SECONDS)
        rate, grown = asked / SECONDS, (peak_memory() - before) / 1e6
    needed = writes / (0.75 * 6 * 3600)  # the mean interval, once it has stopped doubling
    report(
        (
            "Pending",
            f"{pending:,} writes, counted in {(counted - began) * 1000:.0f} ms",
            f"{writes:,}",
            pending == writes,
        ),
        ("Open workflows", f"{workflows}", "0", workflows == 0),
        ("Worker memory (peak)", f"{grown:.0f} MB more", "under 50 MB", grown < 50),
        ("Worker CPU with none due", f"{idle:.1%} of a core", "under 5%", idle < 0.05),
        ("Asking, with all due at once", f"{rate:,.0f} a second", f"over {needed:.0f}", rate > needed),
        (
            "One report by reference",
            f"{settling * 1000:.0f} ms",
            "it settles",
            settled.call.state == "succeeded",
        ),
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
