"""Time the check of a statement with a million entries, on each database.

    python -m benchmarks.books [--entries N] [--database sqlite|postgresql]

One payment is made on the real stack, and its rows are copied with other ids, keys and times, 20 to a run.
The statement has an entry for each in order of time, 1,000 to a page, and the hook costs next to nothing.
One in 50,000 is paid twice, one has another amount and one is left out. Each check is a fresh
`counterfoil reconcile`, start-up included. The first keeps every entry; the second finds them kept.
"""

import argparse
import asyncio
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from benchmarks.gauges import MIB, report
from counterfoil import App, Gateway, Principal, Statement, StatementEntry, tool
from counterfoil.store import tables
from counterfoil.testing import Stack
from tests.support.postgres import Postgres

SECRET, QUEUE = "a-secret-for-the-benchmark", "books"
PAGE, CALLS_A_RUN, FAULT_EVERY = 1_000, 20, 50_000
TWICE, OTHER_AMOUNT, LEFT_OUT = 1, 2, 3
DAY = 86_400


def key_of(number):
    return hashlib.md5(b"%d" % number).hexdigest()


@tool(side_effect="financial", approval="never", amount="cents", currency="EUR", minor_units=True)
async def pay(cents: int):
    """Pays."""


@pay.statement(lag=timedelta(hours=1))
async def statement(period, ctx):
    count, began = int(os.environ.get("BOOKS_ENTRIES", 0)), float(os.environ.get("BOOKS_BEGAN", 0))
    first, entries = period.cursor or 0, []
    for number in range(first, min(first + PAGE, count)):
        fault, at = number % FAULT_EVERY, datetime.fromtimestamp(began + number * DAY / count, UTC)
        said = {"at": at, "key": key_of(number), "amount": 100 + (fault == OTHER_AMOUNT), "currency": "EUR"}
        for copy in range({TWICE: 2, LEFT_OUT: 0}.get(fault, 1)):
            entries.append(StatementEntry(f"tx-{number}-{copy}", **said))
    return Statement(entries, cursor=first + PAGE if first + PAGE < count else None)


app = App(gateways=[Gateway("payments", tools=[pay])])


def multiply(tx, made, numbers, count, began):
    [run], [call] = (
        tx.execute(select(table).where(table.c.id == id)).mappings().all()
        for table, id in ((tables.runs, made.run_id), (tables.calls, made.id))
    )
    stored, runs, calls = json.loads(call["data"]), [], []
    for number in numbers:
        run_id, at = f"run-{key_of(-1 - number // CALLS_A_RUN)[:10]}", began + number * DAY / count
        if number % CALLS_A_RUN == 0:
            copy = json.loads(run["data"].replace(run["id"], run_id)) | {"session": None}
            runs.append({**run, "id": run_id, "session": None, "data": json.dumps(copy)})
        own = {"id": f"{run_id}~{number}.1", "run_id": run_id, "thread": run_id, "caller_key": None}
        own |= {"reserved_at": at, "ended_at": at, "fingerprint": None, "likeness": None}
        attempts = [stored["attempts"][0] | {"started": at}]
        data = json.dumps(stored | own | {"key": key_of(number), "attempts": attempts})
        calls.append({**call, **own, "sent_key": key_of(number), "sent_at": int(at), "data": data})
    tx.connection.execute(tables.runs.insert(), runs)
    tx.connection.execute(tables.calls.insert(), calls)


async def fill(url, folder, count, began):
    async with Stack(app, home=folder, database_url=url, secret=SECRET, task_queue=QUEUE) as stack:
        client, clerk = stack.client, Principal("clerk")
        made = await client.call("payments", "pay", {"cents": 100}, by=clerk, key="first")
        await client.cancel(made.run_id, by=clerk)
        await stack.stop_worker()
        for first in range(0, count, 5 * PAGE):
            numbers = range(first, min(first + 5 * PAGE, count))
            await client.db.write(lambda tx, numbers=numbers: multiply(tx, made, numbers, count, began))
        if url.startswith("postgresql"):  # as autovacuum would have, over a day
            await client.db.read(lambda tx: tx.connection.exec_driver_sql("ANALYZE calls, runs"))


# A child's peak memory starts at its parent's, so a small process stands between this one and the check.
BETWEEN = """import json, resource, subprocess, sys
found = json.loads(subprocess.run(sys.argv[1:], stdout=subprocess.PIPE).stdout)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss, *found]))"""


def check(variables, since):
    """Seconds, the process's own CPU seconds, its peak memory, and what it found."""
    command = [sys.executable, "-c", BETWEEN, sys.executable, "-m", "counterfoil", "reconcile"]
    command += ["benchmarks.books:app", "--json", "--since", since]
    began = time.monotonic()
    cpu, peak, found = json.loads(subprocess.check_output(command, env=os.environ | variables))
    return time.monotonic() - began, cpu, peak * (1 if sys.platform == "darwin" else 1024), found


async def measure(database, count):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="counterfoil-books-"))
        url, began = f"sqlite:///{folder}/counterfoil.db", time.time() - 2 * DAY
        if database == "postgresql":
            url = (await stack.enter_async_context(Postgres())).url()
        await fill(url, folder, count, began)
        settings = {"HOME": folder, "DATABASE_URL": url, "SECRET": SECRET, "TASK_QUEUE": QUEUE}
        variables = {f"COUNTERFOIL_{name}": value for name, value in settings.items()}
        variables |= {"BOOKS_ENTRIES": str(count), "BOOKS_BEGAN": str(began)}
        since, each = (
            datetime.fromtimestamp(began - DAY, UTC).isoformat(),
            len(range(LEFT_OUT, count, FAULT_EVERY)),
        )
        for turn in ("first", "second"):
            seconds, cpu, peak, found = await asyncio.to_thread(check, variables, since)
            kinds = Counter(finding["kind"] for finding in found["findings"])
            right = kinds == dict.fromkeys(("paid_twice", "other_amount", "missing"), each)
            name = f"{database}, {turn} check"
            yield name, f"{seconds:.1f} s, of which {cpu:.1f} s on its own CPU", "under 60 s", seconds < 60
            yield "  peak memory", f"{peak / MIB:.0f} MiB", "under 300 MB", peak < 300e6
            yield (
                "  findings",
                f"{kinds.total()} in {found['entries']:,} entries",
                f"exactly {3 * each}",
                right,
            )


async def main(options):
    databases = options.database or ("sqlite", "postgresql")
    return [row for database in databases async for row in measure(database, options.entries)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--database", action="append", choices=("sqlite", "postgresql"))
    report(*asyncio.run(main(parser.parse_args())))
