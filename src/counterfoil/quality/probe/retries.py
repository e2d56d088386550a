"""Whether a write keeps the promise of its `retry`, judged by the count of effects at the back end."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace

from counterfoil.core.calls import call_id
from counterfoil.core.failures import ToolError
from counterfoil.core.lifecycle import REPEAT_SAFE
from counterfoil.core.settlement import Pending
from counterfoil.core.values import JsonObject
from counterfoil.gate.evidence import finding_of
from counterfoil.quality.probe.bench import Bench, Fault, in_words
from counterfoil.quality.probe.settlement import as_result, ask_after, follow
from counterfoil.tools.tool import ToolContext


async def lose_a_reply(bench: Bench, sample: JsonObject) -> AsyncIterator[Fault]:
    """Send the sample, forget the reply, and do all that the contract would then let the runtime do."""
    tool, ctx, start = bench.tool, bench.new_call(), await bench.effects()
    for hook in (hook for hook in ("resource", "preview", "reconcile") if hook in tool.hooks):
        answer = await bench.call(sample, ctx, hook)
        if await bench.effects() != start:
            yield "read-has-effect", f"Its .{hook} hook should only read, and the effect counter moved."
            return
        if hook == "reconcile" and finding_of(answer) != "not_applied":
            yield "reconciler-before", f"Before the call was sent, its reconciler gave {in_words(answer)}."
        if hook == "preview" and isinstance(answer, ToolError):
            yield "sample-fails", f"Its preview of the sample gave {in_words(answer)}."
    before = await bench.record(sample, ctx)
    reply = await bench.call(sample, ctx)
    made, ctx = await bench.effects() - start, replace(ctx, resource_before=before)
    if isinstance(reply, BaseException) or made != 1:
        yield "sample-fails", f"Its sample gave {in_words(reply)}, and the effect counter moved by {made}."
        return
    if isinstance(reply, Pending):
        async for fault in follow(bench, sample, ctx, reply):
            yield fault
    elif "settlement" in tool.hooks:
        yield "not-probed", "Its sample did not answer Pending, so its .settlement hook was not tried."
    if "reconcile" in tool.hooks:
        async for fault in _reconcile(bench, sample, ctx):
            yield fault
    if tool.contract.retry in REPEAT_SAFE:
        async for fault in _resend(bench, sample, ctx):
            yield fault
    if tool.contract.retry == "idempotent_with_key":
        async for fault in _send_another(bench, sample, ctx):
            yield fault
    if isinstance(reply, Pending) and {"settlement", "undo"} <= tool.hooks.keys():
        reply = await ask_after(bench, sample, ctx, reply)
    if "undo" in tool.hooks and not isinstance(reply, Pending):  # only what has settled is ever undone
        undoing = replace(bench.new_call(), result=as_result(reply), resource_before=before)
        if isinstance(answer := await bench.call(sample, undoing, "undo"), BaseException):
            yield "undo-fails", f"Asked to undo its sample, it gave {in_words(answer)}."


async def overlap(bench: Bench, sample: JsonObject) -> AsyncIterator[Fault]:
    """A resend can reach the back end while the attempt that timed out is still at work there."""
    ctx, start = bench.new_call(), await bench.effects()
    await asyncio.gather(bench.call(sample, ctx), bench.call(sample, replace(ctx, attempt=2)))
    if (made := await bench.effects() - start) > 1:
        yield "duplicate-effect", f"Two attempts at once, with one key, had {made} effects."


async def _reconcile(bench: Bench, sample: JsonObject, ctx: ToolContext) -> AsyncIterator[Fault]:
    tool, start = bench.tool, await bench.effects()
    answer = await bench.call(sample, ctx, "reconcile")
    if finding_of(answer) != "found":
        reason = f"After the call took effect, its reconciler gave {in_words(answer)}."
        if await _takes_the_resource_for_the_old_one(bench, sample, ctx):
            yield "reconciler-resource", f"{reason} It takes ctx.resource for the record before the write."
        else:
            yield "reconciler-after", reason
    if finding_of(answer) == "not_applied" and tool.contract.retry == "reconcile":
        await bench.call(sample, replace(ctx, attempt=2))
        if again := await bench.effects() - start:
            yield "duplicate-effect", f"With its reply lost it would be sent again, for {1 + again} effects."
    if tool.contract.retry == "idempotent" or not await _mistakes(bench, sample, ctx):
        return
    if not tool.contract.unique_by:
        yield "reconciler-twin", "Its reconciler took an identical call's effect for that of one never sent."
    elif tool.name not in bench.environment.twins:
        # Under unique_by, an identical call is the same operation. Only another business key makes a twin.
        yield "not-probed", "Its reconciler does not go by the key, so it needs an entry in twins=."
    elif await _mistakes(bench, await bench.arguments(bench.environment.twins[tool.name]), ctx):
        yield "reconciler-twin", "Its reconciler took a call with another business key for this one."


async def _takes_the_resource_for_the_old_one(bench: Bench, sample: JsonObject, ctx: ToolContext) -> bool:
    if ctx.resource_before is None:
        return False
    return finding_of(await bench.reconcile_as_of_before(sample, ctx)) == "found"


async def _mistakes(bench: Bench, twin: JsonObject, sent: ToolContext) -> bool:
    answer = await bench.call(twin, _next_call(bench, sent), "reconcile")
    return finding_of(answer) in ("found", "declined")


def _next_call(bench: Bench, ctx: ToolContext) -> ToolContext:
    """Of the same run, so that only its key and its id tell it apart."""
    return replace(bench.new_call(), run_id=ctx.run_id, call_id=call_id(ctx.run_id, 2, 1))


async def _send_another(bench: Bench, sample: JsonObject, sent: ToolContext) -> AsyncIterator[Fault]:
    """A tool that goes by anything but the key also has one effect in two sends, and drops real calls."""
    other = bench.environment.twins.get(bench.tool.name) if bench.tool.contract.unique_by else sample
    if other is None:
        yield "not-probed", "It has a business key, so a second operation needs an entry in twins=."
        return
    twin, start = await bench.arguments(other), await bench.effects()
    reply = await bench.call(twin, _next_call(bench, sent))
    if not isinstance(reply, BaseException) and await bench.effects() == start:
        yield "lost-effect", "Another call, with a key of its own, reported success and had no effect."


async def _resend(bench: Bench, sample: JsonObject, ctx: ToolContext) -> AsyncIterator[Fault]:
    tool, start = bench.tool, await bench.effects()
    reply = await bench.call(sample, replace(ctx, attempt=2))
    if again := await bench.effects() - start:
        yield (
            "duplicate-effect",
            f"Sent twice with one key, as after a lost reply, it had {1 + again} effects.",
        )
    elif isinstance(reply, BaseException) and "reconcile" not in tool.hooks:
        yield (
            "resend-fails",
            f"Sent again with the same key, it gave {in_words(reply)}, so a person must step in.",
        )
    elif tool.contract.retry == "idempotent":  # a model's repeat of such a call is sent, with a new key
        await bench.call(sample, bench.new_call())
        if await bench.effects() != start:
            yield "duplicate-effect", 'It says retry="idempotent", and had a second effect under a new key.'
