"""Plant duplicates later than `late_window`, restore an old backup, and check the books, on each database.

Exits with 1 unless the inbox then has one item for each duplicate and each lost payment, and no other.
"""

import argparse
import asyncio
import logging
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, closing
from pathlib import Path

from benchmarks.chaos.books import app as served
from benchmarks.chaos.books.bank import LATE, Bank
from benchmarks.chaos.payments import LATE_WINDOW, TIMEOUT
from benchmarks.chaos.processes import Temporal, Worker, variables_for
from benchmarks.chaos.scenario import PHASES, POSTGRESQL
from counterfoil import Client, Principal
from counterfoil.settings import Settings
from tests.support.postgres import Postgres

CLERK, OPERATOR = Principal("clerk"), Principal("script", roles=["operator"])
AT_ONCE, LATE_EVERY = 24, 10


class Drill:
    def __init__(self, client, bank, workers, backup):
        self._client, self._bank, self._workers, self._backup = client, bank, workers, backup
        self._turns = asyncio.Semaphore(AT_ONCE)
        self.wrong = []

    async def run(self, writes):
        old, lost = (
            [f"{name}-{n}-{'' if n % LATE_EVERY else LATE}" for n in range(writes // 2)]
            for name in ("old", "lost")
        )
        await self._pay_all(old)
        await self._backup.take()
        await self._pay_all(lost)
        await self._bank.land_stragglers()
        twice = [(ref, "paid_twice") for ref, times in self._bank.books.items() for _ in range(times - 1)]
        if unplanted := [ref for ref in old + lost if ref.endswith(LATE) != (self._bank.books[ref] == 2)]:
            self.wrong.append(f"The back end's books are not as planted: {unplanted[:10]}.")
        await asyncio.sleep(served.LAG)  # so that a write with no entry would count as missing
        await self._check("late duplicates", twice)

        for worker in self._workers:
            await worker.kill()
        await self._backup.restore()
        await self._client.restored(by=OPERATOR)
        await self._check("after a restore", twice + [(ref, "forgotten") for ref in lost])
        await asyncio.gather(*(worker.start() for worker in self._workers))
        await self._client.release("all", by=OPERATOR)
        before = self._bank.books.total()
        await self._pay_all(old + lost, again=True)
        print(f"{'paid again since':<22}{self._bank.books.total() - before:>9}")
        if self._bank.books.total() != before:
            self.wrong.append("A payment that was asked for again after the restore was made again.")

    async def _pay_all(self, refs, *, again=False):
        """Asked for again, each goes by the other rail."""

        async def pay(number, ref):
            rail, name = served.RAILS[(number + again) % 2].name, secrets.token_hex(8)
            async with self._turns:
                id = await self._client.submit(
                    "payments", rail, {"ref": ref}, by=CLERK, key=name, session=name
                )
                call = await self._client.call_result(id)
                await self._client.cancel(call.run_id, by=CLERK)
            if (call.state, call.code) != (("rejected", "duplicate") if again else ("succeeded", None)):
                self.wrong.append(f"{ref} is {call.state} ({call.code}).")

        await asyncio.gather(*map(pay, range(len(refs)), refs))

    async def _check(self, name, planted):
        """Two checks at once, and then one more."""
        await asyncio.gather(self._reconcile(), self._reconcile())
        await self._reconcile()
        found = Counter((item.args.get("ref"), item.discrepancy) for item in await self._client.inbox())
        missed, false = Counter(planted) - found, found - Counter(planted)
        print(f"{name:<22}{len(planted):>9}{missed.total():>9}{false.total():>13}", flush=True)
        self.wrong += [f"Missed: {each}." for each in missed] + [f"False: {each}." for each in false]

    async def _reconcile(self):
        command = [sys.executable, "-m", "counterfoil", "reconcile", served.__file__]
        done = await asyncio.to_thread(subprocess.run, command, env=self._workers[0].env, capture_output=True)
        if done.returncode != 3:  # which says that findings are open
            self.wrong.append(
                f"reconcile exited with {done.returncode}: {(done.stdout + done.stderr)[-600:]}"
            )


class SqliteBackup:
    def __init__(self, database, copy):
        self._database, self._copy = database, copy

    async def take(self):
        self._move(self._database, self._copy)

    async def restore(self):
        self._move(self._copy, self._database)

    @staticmethod
    def _move(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target, timeout=30)) as new:
            old.backup(new)


class PostgresBackup:
    def __init__(self, postgres, copy):
        self._postgres, self._copy = postgres, copy

    async def take(self):
        await self._run("pg_dump", "--format=custom", "--file", self._copy)

    async def restore(self):
        await self._run("pg_restore", "--clean", "--single-transaction", self._copy)

    async def _run(self, program, *options):
        command = [self._postgres._programs / program, "--dbname", self._postgres.url(), *options]
        await asyncio.to_thread(subprocess.run, command, check=True)


async def drill(options, phase, folder):
    async with AsyncExitStack() as stack:
        enter, path = stack.enter_async_context, folder / "counterfoil.db"
        bank, temporal = await enter(Bank(options.seed)), await enter(Temporal(folder))
        postgres = await enter(Postgres()) if phase == POSTGRESQL else None
        settings = Settings(
            home=folder,
            database_url=postgres.url() if postgres else f"sqlite:///{path}",
            secret=secrets.token_urlsafe(32),
            task_queue="books",
            temporal_address=temporal.address,
        )
        client = await enter(await Client.connect(settings))
        variables = variables_for(settings, bank, timeout=TIMEOUT, late_window=LATE_WINDOW)
        logs = [folder / f"worker-{n}.log" for n in range(options.workers)]
        workers = [await enter(Worker(log, variables, app=served.__file__)) for log in logs]
        backup = (
            PostgresBackup(postgres, folder / "backup") if postgres else SqliteBackup(path, folder / "backup")
        )
        print(f"\nThe books, on {phase}.\n{'':<22}{'planted':>9}{'missed':>9}{'false items':>13}", flush=True)
        async with asyncio.timeout(options.minutes * 60):
            await (it := Drill(client, bank, workers, backup)).run(options.writes)
        print(*it.wrong[:20], sep="\n")
        return not it.wrong


async def main(options, folder):
    clean = True
    for phase in options.phase or PHASES:
        (folder / phase).mkdir()
        clean &= await drill(options, phase, folder / phase)
    return clean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos.books", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the back end's faults, not the timing")
    parser.add_argument(
        "--writes", type=int, default=200, help="of which half are lost, and a tenth paid twice"
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--phase", action="append", choices=PHASES, help="only on this database")
    parser.add_argument("--minutes", type=float, default=10, help="at most this long a phase")
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    folder = Path(tempfile.mkdtemp(prefix="counterfoil-books-"))
    if not asyncio.run(main(parser.parse_args(), folder)):
        sys.exit(f"Failed. The logs are in {folder}.")
    shutil.rmtree(folder)
