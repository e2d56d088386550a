"""Time commands, client methods and HTTP routes on an empty store, then on a full one.

    python -m benchmarks.interfaces [sqlite] [postgresql] [--runs N]

The full store holds copies of one real run of ten calls, with its turns and audit records. Each action is
timed on a fresh real run, beside a live worker with a scripted model. Figures are the median of three.
"""

import argparse
import asyncio
import logging
import os
import secrets
import statistics
import sys
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial
from urllib.parse import quote

from sqlalchemy import Double, Text, cast, func, literal, select

from benchmarks.inbox import database, visitor
from counterfoil import Agent, App, Principal, ask_user, tool
from counterfoil.core.conversation import ModelRefused
from counterfoil.store import tables
from counterfoil.testing import ScriptedModel, Stack, call, task_of
from counterfoil.web.server import dev_inbox

ANA = Principal("ana")
SAM = Principal("sam", roles=["operator", "approver"])
AS_ANA, AS_SAM = "--as ana", "--as sam --role operator --role approver"


@tool(side_effect="read")
async def record_get(number: int) -> str:
    """Reads a record."""
    return "x" * 200


@tool(side_effect="write", amount="number")
async def record_put(number: int) -> str:
    """Writes a record."""
    return "ok"


@tool(side_effect="financial")
async def invoice_pay() -> str:
    """Pays, once approved."""
    return "ok"


@tool(side_effect="write", timeout=timedelta(seconds=1))
async def letter_send() -> str:
    """Loses its reply."""
    raise ConnectionError


FIRST_TURNS = {
    "ended": [call(name, number=number) for number in range(5) for name in ("record_get", "record_put")],
    "approval": call("invoice_pay"),
    "uncertain": call("letter_send"),
    "question": call("ask_user", question="Which?"),
    "stuck": ModelRefused("400"),
}
model = ScriptedModel.from_function(
    lambda prompt: FIRST_TURNS[task_of(prompt)] if prompt.turn == 1 else "Done."
)
app = App(
    agents=[Agent("books", model=model, tools=[record_get, record_put, invoice_pay, letter_send, ask_user])]
)

# The state that a run must be in, then the action as a client call, a command and a request.
ACTIONS = {
    "start": (
        None,
        lambda c, s: c.start("books", "ended", by=ANA),
        "run books ended",
        ("/api/runs", {"agent": "books", "task": "ended"}),
    ),
    "runs": (None, lambda c, s: c.runs(), "runs", "/api/runs"),
    "runs, none match": (
        None,
        lambda c, s: c.runs(agent="other"),
        "runs --agent other",
        "/api/runs?agent=other",
    ),
    "show": ("ended", lambda c, s: c.show(s["run"]), "show {run}", "/api/runs/{run}"),
    "events": ("ended", lambda c, s: c.events(s["run"]), None, "/api/runs/{run}/events"),
    "inbox": ("approval", lambda c, s: c.inbox(), "inbox", "/api/items"),
    "item": ("approval", lambda c, s: c.item(s["item"]), "inbox {item}", "/api/items/{item}"),
    "approve": (
        "approval",
        lambda c, s: c.approve(s["item"], by=SAM),
        "approve {item} " + AS_SAM,
        ("/api/items/{item}/approve", {}),
    ),
    "reject": (
        "approval",
        lambda c, s: c.reject(s["item"], by=SAM, reason="No."),
        "reject {item} --reason No. " + AS_SAM,
        ("/api/items/{item}/reject", {"reason": "No."}),
    ),
    "resolve": (
        "uncertain",
        lambda c, s: c.resolve(s["item"], applied=True, reason="Seen.", by=SAM),
        "resolve {item} --applied --reason Seen. " + AS_SAM,
        ("/api/items/{item}/resolve", {"applied": True, "reason": "Seen."}),
    ),
    "answer": (
        "question",
        lambda c, s: c.answer(s["item"], "This.", by=ANA),
        "answer {item} This. " + AS_ANA,
        ("/api/items/{item}/answer", {"text": "This."}),
    ),
    "retry": (
        "stuck",
        lambda c, s: c.retry(s["item"], by=SAM),
        "retry {item} " + AS_SAM,
        ("/api/items/{item}/retry", {}),
    ),
    "message": (
        "ended",
        lambda c, s: c.message(s["run"], "More.", by=ANA),
        "message {run} More. " + AS_ANA,
        None,
    ),
    "event": (
        "approval",
        lambda c, s: c.send_event(s["run"], "paid", by=SAM),
        "event {run} paid " + AS_SAM,
        ("/api/runs/{run}/events/paid", {}),
    ),
    "pause": (
        "approval",
        lambda c, s: c.pause(s["run"], by=SAM),
        "pause {run} " + AS_SAM,
        ("/api/runs/{run}/pause", {}),
    ),
    "cancel": (
        "approval",
        lambda c, s: c.cancel(s["run"], by=SAM),
        "cancel {run} " + AS_SAM,
        ("/api/runs/{run}/cancel", {}),
    ),
    "undo": ("ended", lambda c, s: c.undo(s["run"], by=SAM), None, None),
    "reverse": (
        "ended",
        lambda c, s: c.reverse(s["call"], by=SAM, reason="Bounced."),
        "reverse {call} --reason Bounced. " + AS_SAM,
        None,
    ),
    "erase": ("ended", lambda c, s: c.erase(s["run"], by=SAM), "erase {run} " + AS_SAM, None),
    "revoke": (None, lambda c, s: c.revoke("leaver", by=SAM), "revoke leaver " + AS_SAM, None),
    "hold": (
        None,
        lambda c, s: c.hold("tool:result_read", by=SAM, reason="Test."),
        "hold tool:result_read --reason Test. " + AS_SAM,
        None,
    ),
    "holds": (None, lambda c, s: c.holds(), "holds", None),
    "export one run": ("ended", None, "audit export --run {run}", None),
    "schedules": (None, None, "schedule list", None),
    "inbox page": ("approval", None, None, "/"),
    "item page": ("approval", None, None, "/items/{item}"),
    "runs page": (None, None, None, "/runs"),
    "run page": ("ended", None, None, "/runs/{run}"),
    "help": (None, None, "--help", None),
}


async def subject(stack, state):
    if state is None:
        return {}
    view = await (await stack.start(state, by=ANA)).wait()
    item = view.waiting[0].item_id if view.waiting else None
    return {"run": view.id, "item": item, "call": view.calls[-1].id if view.calls else None}


async def command(settings, line):
    variables = {
        "COUNTERFOIL_HOME": str(settings.home),
        "COUNTERFOIL_DATABASE_URL": settings.database_url.get_secret_value(),
        "COUNTERFOIL_SECRET": settings.secret.get_secret_value(),
        "COUNTERFOIL_TASK_QUEUE": settings.task_queue,
        "TEMPORAL_ADDRESS": settings.temporal_address,
    }
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "counterfoil", *line.split(), env=os.environ | variables, **pipes
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, (line, output.decode())


async def request(http, route, about):
    path, body = route if isinstance(route, tuple) else (route, None)
    path = path.format(**{name: quote(value or "") for name, value in about.items()})
    (await (http.get(path) if body is None else http.post(path, json=body))).raise_for_status()


async def time_all(stack, http, figures):
    ways = {
        "client": lambda how, about: how(stack.client, about),
        "command": lambda how, about: command(stack.settings, how.format(**about)),
        "HTTP": lambda how, about: request(http, how, about),
    }
    for name, (state, *hows) in ACTIONS.items():
        for (way, perform), how in zip(ways.items(), hows, strict=True):
            seconds = []
            for _ in range(3 if how else 0):
                about = await subject(stack, state)
                began = time.perf_counter()
                await perform(how, about)
                seconds.append(time.perf_counter() - began)
            if seconds:
                figures[name][way].append(f"{statistics.median(seconds) * 1000:,.0f}")


def copy_run(run_id, first, count, tx):
    """Copies, made in SQL, that differ in their ids and fingerprints and reach back in time."""
    numbers = select(literal(first).label("n")).cte(recursive=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < first + count - 1))
    suffix = cast(numbers.c.n, Text)

    def copied(column):
        if column.name == "fingerprint":
            return column + suffix
        if isinstance(column.type, Text):
            return func.replace(column, run_id, "old-" + suffix)
        return (
            column - numbers.c.n * 60
            if isinstance(column.type, Double) and column.name != "amount"
            else column
        )

    owners = [
        tables.runs.c.id,
        tables.turns.c.run_id,
        tables.texts.c.run_id,
        tables.calls.c.run_id,
        tables.audit.c.chain,
    ]
    for owner in owners:
        table = owner.table
        rows = select(*map(copied, table.c)).select_from(numbers.join(table, owner == run_id))
        tx.execute(table.insert().from_select(list(table.c), rows))


async def main(kinds, runs):
    for kind in kinds:
        figures = defaultdict(lambda: defaultdict(list))
        async with (
            database(kind) as url,
            Stack(app, database_url=url, secret=secrets.token_hex(16)) as stack,
            dev_inbox(stack.client, stack.worker.runtime.policy) as site,
            visitor(site, SAM) as http,
        ):
            await time_all(stack, http, figures)
            original = (await subject(stack, "ended"))["run"]
            for first in range(0, runs, 1000):
                await stack.client.db.write(partial(copy_run, original, first, 1000))
            if kind == "postgresql":
                await stack.client.db.read(lambda tx: tx.connection.exec_driver_sql("ANALYZE"))
            await time_all(stack, http, figures)
        print(f"\n| {kind}, ms: empty / {runs:,} runs | client | command | HTTP |\n|---|--:|--:|--:|")
        for name, ways in figures.items():
            print(
                f"| {name} |", " | ".join(" / ".join(ways[way]) for way in ("client", "command", "HTTP")), "|"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", default=["sqlite", "postgresql"])
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # of the faults that put runs in these states
    asyncio.run(main(options.kinds, options.runs))
