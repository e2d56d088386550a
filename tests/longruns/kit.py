"""Scripted models and tools that these tests share."""

import json

from pydantic import BaseModel

from counterfoil import Agent, App, tool
from counterfoil.core.values import compact
from counterfoil.testing import ScriptedModel
from tests.support.bank import until


class Fetch(BaseModel):
    size: int = 1000
    fill: str = "x"


@tool(side_effect="read")
async def fetch(args: Fetch, ctx):
    """Returns so many characters."""
    return args.fill * args.size


def watched(respond, tools, **agent):
    """An app whose model answers with `respond`, and the list of the prompts that it was given."""
    prompts = []

    def note(prompt):
        prompts.append(prompt)
        return respond(prompt)

    return App(
        agents=[Agent("clerk", model=ScriptedModel.from_function(note), tools=tools, **agent)]
    ), prompts


def text_of(prompt):
    """All that a provider would be sent."""
    parts = [prompt.instructions, prompt.preface]
    parts += [tool.name + tool.description + compact(tool.schema) for tool in prompt.tools]
    for turn in prompt.history:
        parts += [
            *turn.said,
            turn.reply.text,
            *(c.tool + c.arguments for c in turn.reply.calls),
            *turn.results,
        ]
    return "\n".join([*parts, *prompt.said])


def tokens(prompt):
    return len(text_of(prompt).encode()) // 4


def totals(prompt):
    return json.loads(prompt.preface.partition("Totals: ")[2].partition("\n")[0])


async def parked(stack, run, kind):
    """The run's view, once it waits for something of this kind."""

    async def look():
        view = await stack.client.show(run.id)
        return view if any(waiting.kind == kind for waiting in view.waiting) else None

    return await until(look)


async def item_of(stack, run, kind):
    await parked(stack, run, kind)
    return (await stack.client.inbox(run_id=run.id, kind=kind))[0]
