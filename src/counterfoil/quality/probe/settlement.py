"""Whether a write that answers `Pending` can be followed to its true end."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from counterfoil.core.settlement import Pending
from counterfoil.core.values import Json, JsonObject
from counterfoil.gate.evidence import finding_of
from counterfoil.gate.settle import is_unread
from counterfoil.quality.probe.bench import Bench, Fault, in_words
from counterfoil.tools.tool import ToolContext


def as_result(reply: Any) -> Json:
    """What `ctx.result` would hold of this reply."""
    return to_jsonable_python(reply.result if isinstance(reply, Pending) else reply, serialize_unknown=True)


async def ask_after(bench: Bench, sample: JsonObject, ctx: ToolContext, accepted: Pending) -> Any:
    asking = replace(ctx, reference=accepted.reference, result=as_result(accepted))
    return await bench.call(sample, asking, "settlement")


async def follow(
    bench: Bench, sample: JsonObject, ctx: ToolContext, accepted: Pending
) -> AsyncIterator[Fault]:
    tool, start = bench.tool, await bench.effects()
    if "settlement" not in tool.hooks:
        if not accepted.reference:
            yield "pending-lost", "It answered Pending with no reference, and has no .settlement hook."
        return
    found = await bench.call(sample, ctx, "reconcile") if "reconcile" in tool.hooks else None
    answer = await ask_after(bench, sample, ctx, accepted)
    if await bench.effects() != start:
        yield "read-has-effect", "Its .settlement hook should only read, and the effect counter moved."
        return
    if finding_of(answer) != "found" or (_says_paid(answer) and is_unread(tool, as_result(answer))):
        yield "settlement-fails", f"Asked after its sample, its .settlement hook gave {in_words(answer)}."
    elif isinstance(answer, Pending) and _says_paid(found):
        yield "reconciler-pending", "Its reconciler gave a result while its .settlement hook said Pending."
    stranger = bench.new_call()
    stray = await ask_after(bench, sample, stranger, Pending(stranger.idempotency_key))
    if not tool.contract.unique_by and _says_paid(stray) and not is_unread(tool, as_result(stray)):
        yield (
            "settlement-twin",
            f"Asked after a call never sent, its .settlement hook gave {in_words(stray)}.",
        )


def _says_paid(answer: Any) -> bool:
    return finding_of(answer) == "found" and not isinstance(answer, Pending)
