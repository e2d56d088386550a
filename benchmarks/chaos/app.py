"""What the workers serve: a payment tool for each retry mode, and a scripted model that follows its task.

A task is a JSON list of [tool, reference] pairs, which the model proposes one to a turn.
"""

import asyncio
import json
import os
import socket
from datetime import timedelta

from pydantic import BaseModel

from counterfoil import Agent, App, NotApplied, ToolError, tool
from counterfoil.models.scripted import ScriptedModel, call, task_of

PORT = int(os.environ.get("CHAOS_PORT", 0))
TIMEOUT = timedelta(seconds=float(os.environ.get("CHAOS_TIMEOUT", 3)))
LATE_WINDOW = timedelta(seconds=float(os.environ.get("CHAOS_LATE_WINDOW", 10)))
MODES = ("idempotent", "idempotent_with_key", "reconcile", "never")


class Payment(BaseModel):
    ref: str


def encode(op, args, ctx, **more):
    return json.dumps({"op": op, "ref": args.ref, "key": ctx.idempotency_key, **more}).encode() + b"\n"


def decode(line):
    if not line:
        raise ConnectionResetError("The back end closed the connection.")
    reply = json.loads(line)
    if "error" in reply:
        raise ToolError(reply["error"], "The back end turned it down.")
    return reply


async def ask(request):
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    try:
        writer.write(request)
        return decode(await reader.readline())
    finally:
        writer.close()


def payment_tool(retry, *, blocking):
    async def pay(args: Payment, ctx):
        """Pays an invoice."""
        return await ask(encode("pay", args, ctx, retry=retry))

    def pay_on_a_thread(args: Payment, ctx):
        """Pays an invoice."""
        with socket.create_connection(("127.0.0.1", PORT)) as connection, connection.makefile("rb") as lines:
            connection.sendall(encode("pay", args, ctx, retry=retry))
            return decode(lines.readline())

    async def load(args, ctx):
        return await ask(encode("load", args, ctx))

    async def find(args, ctx):
        return await ask(encode("find", args, ctx)) or NotApplied()

    made = tool(
        name=f"{retry}_blocking" if blocking else retry,
        side_effect="financial",
        approval="never",
        retry=retry,
        timeout=TIMEOUT,
        late_window=LATE_WINDOW,
    )(pay_on_a_thread if blocking else pay)
    made.resource(load)
    if retry == "reconcile":
        made.reconcile(find)
    return made


def follow_the_task(prompt):
    payments = json.loads(task_of(prompt))
    if prompt.turn > len(payments):
        return "Done."
    name, ref = payments[prompt.turn - 1]
    return call(name, ref=ref)


TOOLS = [payment_tool(retry, blocking=blocking) for retry in MODES for blocking in (False, True)]
app = App(agents=[Agent("payer", model=ScriptedModel.from_function(follow_the_task), tools=TOOLS)])
