"""Made the folder `0.1.0`, with the code of that release. It is kept as a model for the next one.

    unshare --uts sh -c 'hostname release && RELEASE/.venv/bin/python -m tests.released.make'

RELEASE is a checkout of 935358f after `make setup`. `unshare` keeps the machine's name out of Temporal.
The ledger's clock is set back two years, so whatever would expire with age has expired on the first day.
"""

import asyncio
import json
import lzma
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, chdir, closing
from datetime import timedelta
from pathlib import Path

from ruamel.yaml import YAML
from sqlalchemy import Double, literal_column
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

import counterfoil
from counterfoil import Client
from counterfoil.store import transaction
from counterfoil.web import credentials
from counterfoil.worker.dev_server import dev_server
from counterfoil.worker.worker import run_worker
from tests.released import scenes
from tests.released.app import BO, FIXTURES, NORA, SAM, SECRET, TASK_QUEUE, app_on
from tests.support.postgres import Postgres

_RELEASE = "935358f"
_AGE = 2 * 365 * 86_400
_CENTURY = timedelta(days=36_500)
_PROMPT_DELETES = {
    f"history.{queue}ProcessorUpdateAckInterval": '"1s"' for queue in ("transfer", "visibility")
}
_SHOP_EDITS = {
    "refund_search": {"hidden": True},
    "refund_create": {
        "side_effect": "financial",
        "amount": "amount_cents",
        "approval": {"role": "approver", "above": 100, "expires": "36500d"},
        "retry": "reconcile",
        "fill": {"reference": "${idempotency_key}"},
        "errors": {"No such order": "not_found"},
        "reconcile": {
            "tool": "refund_search",
            "args": {"order_id": "${args.order_id}"},
            "at": "data",
            "where": {"reference": "${idempotency_key}"},
        },
        "undo": {"tool": "refund_cancel", "args": {"refund_id": "${result.id}"}},
    },
}


def command(*arguments, **options):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)


def set_the_clock_back():
    for dialect, clock in transaction.CLOCK.items():
        transaction.CLOCK[dialect] = literal_column(f"({clock} - {_AGE})", Double)


def import_the_shop(checkout):
    shutil.copy(checkout / "tests/imports/shop.yaml", FIXTURES / "shop-openapi.yaml")
    arguments = ["shop-openapi.yaml", "--out", "shop.yaml", "--url", "http://127.0.0.1/v1"]
    command("counterfoil", "import", "openapi", *arguments, cwd=FIXTURES)
    yaml = YAML()
    contracts = yaml.load(FIXTURES / "shop.yaml")
    contracts["openapi"].update(url="${plain:SHOP_URL}", headers={"Authorization": "Bearer ${SHOP_TOKEN}"})
    for name, edits in _SHOP_EDITS.items():
        contracts["tools"][name].update(edits)
    yaml.dump(contracts, FIXTURES / "shop.yaml")


async def work_and_die(scene, books):
    """The worker's process. It ends as in a power cut, so what is in flight stays in flight."""
    bank = scenes.FaultyBank()
    async with run_worker(app_on(bank, scenes.faulty_model)) as worker:
        await getattr(scenes, scene)(scenes.Office(worker.client), bank)
        await asyncio.sleep(1)  # for the last waits to reach their workflows' histories
        Path(books).write_text(json.dumps(bank.books))
        os._exit(0)


async def notes_on_the_day(client):
    """What 0.1.0 showed at the end, and what its users hold outside the database."""
    await scenes.after_the_worker_died(client)

    def issue_tokens(tx):
        tokens = {who.id: credentials.issue_token(tx, who, _CENTURY) for who in (BO, NORA, SAM)}
        tokens["revoked"] = credentials.issue_token(tx, BO, _CENTURY)
        return tokens | {"expired": credentials.issue_token(tx, BO, timedelta(days=90))}

    tokens = await client.db.write(issue_tokens)
    await client.db.write(lambda tx: credentials.revoke_token(tx, credentials.id_of(tokens["revoked"])))
    runs = [await client.show(run.id) for run in await client.runs(limit=200)]
    return {
        "tokens": tokens,
        "temporal_schedule": client.temporal_schedule_id("yearly"),
        "runs": {run.id: run.model_dump(mode="json") for run in runs},
        "items": {item.id: item.model_dump(mode="json") for item in await client.inbox()},
    }


async def outlast_retention(client):
    """Delete the closed workflows now, or Temporal would do so in the middle of some later test."""
    temporal = (await client.workflows()).temporal
    closed = "ExecutionStatus != 'Running'"
    async for found in temporal.list_workflows(closed):
        execution = WorkflowExecution(workflow_id=found.id, run_id=found.run_id)
        await temporal.workflow_service.delete_workflow_execution(
            DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=execution)
        )
    while (await temporal.count_workflows(closed)).count:
        await asyncio.sleep(0.5)


def compact_copy(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in (*statements, "PRAGMA journal_mode = DELETE", "VACUUM"):
            database.execute(statement)
    return path.read_bytes()


def dump(url):
    """Plain statements, with none of psql's own commands, so that any client can load it."""
    options = ["--inserts", "--no-owner", "--no-privileges"]
    return re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", subprocess.check_output(["pg_dump", *options, url]))


def keep(path, content):
    for private in (Path.cwd(), Path(counterfoil.__file__).parents[2], Path(tempfile.gettempdir())):
        assert f"{private}/".encode() not in content, f"{path.name} names {private}."
    path.write_bytes(lzma.compress(content))


async def freeze(scene, folder, home, url):
    folder.mkdir(parents=True)
    os.environ.update(COUNTERFOIL_DATABASE_URL=url, COUNTERFOIL_HOME=str(home))
    async with AsyncExitStack() as servers:
        with chdir(home):  # Temporal records its database's path as it was given
            temporal = await servers.enter_async_context(dev_server(Path(), ui=False, tuning=_PROMPT_DELETES))
        os.environ["TEMPORAL_ADDRESS"] = temporal.address
        await asyncio.to_thread(command, __spec__.name, scene, home / "books.json")
        notes = {"books": json.loads((home / "books.json").read_text()), "made_at": time.time() - _AGE}
        if scene == "busy_day":
            async with await Client.connect() as client:
                notes |= await notes_on_the_day(client)
                await outlast_retention(client)
    command("counterfoil", "audit", "checkpoint", "--out", folder / "checkpoint.json")
    keep(folder / "notes.json.xz", json.dumps(notes).encode())
    if url.startswith("sqlite"):
        keep(folder / "counterfoil.db.xz", compact_copy(home / "counterfoil.db"))
    else:
        keep(folder / "counterfoil.sql.xz", dump(url))
    if scene == "busy_day":  # a new server would try to join the old one's ports
        keep(folder / "temporal.db.xz", compact_copy(home / "temporal.db", "DELETE FROM cluster_membership"))


async def main():
    checkout = Path(counterfoil.__file__).parents[2]
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=checkout, text=True)
    assert commit.strip() == _RELEASE, f"This is the code of {commit.strip()}. Use that of {_RELEASE}."
    assert socket.gethostname() == "release", "Run it as the top of this file says."
    FIXTURES.mkdir()  # fails if it is there: what has been released is never made again
    os.environ.update(COUNTERFOIL_SECRET=SECRET, COUNTERFOIL_TASK_QUEUE=TASK_QUEUE)
    os.environ.update(SHOP_URL="http://127.0.0.1/never-called", SHOP_TOKEN="shop-token")
    import_the_shop(checkout)
    async with Postgres() as postgres:
        for scene in ("busy_day", "overflow"):
            with tempfile.TemporaryDirectory() as home:
                await freeze(
                    scene, FIXTURES / scene / "sqlite", Path(home), f"sqlite:///{home}/counterfoil.db"
                )
            with tempfile.TemporaryDirectory() as home, postgres.database() as url:
                await freeze(scene, FIXTURES / scene / "postgresql", Path(home), url)


if __name__ == "__main__":
    set_the_clock_back()
    asyncio.run(work_and_die(*sys.argv[1:]) if sys.argv[1:] else main())
