"""Payment tools on the scripted back end, for scenarios to build on."""

import asyncio
import json
import os
import socket
from datetime import timedelta

from pydantic import BaseModel

from counterfoil import NotApplied, ToolError, tool

PORT = int(os.environ.get("CHAOS_PORT", 0))
TIMEOUT = float(os.environ.get("CHAOS_TIMEOUT", 3))  # seconds, in every tool's contract
LATE_WINDOW = float(os.environ.get("CHAOS_LATE_WINDOW", 10))
MODES = ("idempotent", "idempotent_with_key", "reconcile", "never")


class Payment(BaseModel):
    ref: str


def mode_of(tool):
    """A tool's name starts with its `retry`."""
    return max((mode for mode in MODES if tool.startswith(mode)), key=len, default=tool)


def encode(op, args, ctx, **more):
    return json.dumps({"op": op, "ref": args.ref, "key": ctx.idempotency_key, **more}).encode() + b"\n"


def decode(line):
    if not line:
        raise ConnectionResetError("The back end closed the connection.")
    reply = json.loads(line)
    if "error" in reply:
        raise ToolError(reply["error"], "The back end answered with an error.")
    return reply


async def ask(request):
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    try:
        writer.write(request)
        return decode(await reader.readline())
    finally:
        writer.close()


def ask_blocking(request):
    with socket.create_connection(("127.0.0.1", PORT)) as connection, connection.makefile("rb") as lines:
        connection.sendall(request)
        return decode(lines.readline())


def payment_tool(retry, variant="", *, send=ask, arguments=Payment, quirk=None, finds=False, **contract):
    """A tool that pays through `send`, and is async if that is. `quirk` names the back end's way with it."""

    def pay_on_a_thread(args: arguments, ctx):
        """Pays an invoice."""
        return send(encode("pay", args, ctx, retry=retry, quirk=quirk, attempt=ctx.attempt))

    async def pay(args: arguments, ctx):
        """Pays an invoice."""
        return await pay_on_a_thread(args, ctx)

    async def load(args, ctx):
        return await ask(encode("load", args, ctx))

    async def find(args, ctx):
        return await ask(encode("find", args, ctx)) or NotApplied()

    made = tool(
        name=f"{retry}_{variant}" if variant else retry,
        side_effect="financial",
        retry=retry,
        timeout=timedelta(seconds=TIMEOUT),
        late_window=timedelta(seconds=LATE_WINDOW),
        **{"approval": "never"} | contract,
    )(pay if asyncio.iscoroutinefunction(send) else pay_on_a_thread)
    made.resource(load)
    if finds or retry == "reconcile":
        made.reconcile(find)
    return made


def one_run_of(tools, writes):
    """A scenario's `play`: a run that makes so many payments, each with one of these tools."""

    async def play(soak, id, dice):
        await soak.pay(id, [(dice.choice(tools).name, {"ref": f"{id}/{n}"}) for n in range(writes)])

    return play
