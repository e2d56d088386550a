"""Faults that show only among other tools."""

import re
from collections.abc import Iterator

from counterfoil.app import Agent, App, Gateway
from counterfoil.core.failures import Code
from counterfoil.core.values import compact
from counterfoil.quality.check.words import ACTIONS, READS, vocabulary, words
from counterfoil.quality.report import own_tools
from counterfoil.tools.builtin import Builtin
from counterfoil.tools.schemas import subschemas
from counterfoil.tools.tool import Tool

Fault = tuple[str, str, list[Tool]]  # code, reason, and the tools, any one of which may waive it

FIXES = {
    "unknown-tool-named": "Correct the name, or add the tool.",
    "overlap": "Merge them, or have one description say when to use the other.",
    "catalog-too-large": "Give it fewer tools. An agent can also have sub-agents, or tool_search=True.",
}

MOST_TOOLS = 40
MOST_BYTES = 80_000  # about 20,000 tokens, sent on every turn
_MOST_SHARED = 0.7

_SNAKE_CASE = r"[a-z][a-z0-9]*(?:_[a-z0-9]+)+"
_MENTION = re.compile(rf"(?P<cue>\b(?:[Uu]se|[Cc]all) )?(?<![\w./-])`?(?P<name>{_SNAKE_CASE})\b")
_GETS = READS - {"list", "count"}  # much the same to a model
_FILLER = vocabulary(
    "a an the this that it its of to for in on by with from and or is are be as at if when not do use returns"
)


def faults(app: App) -> Iterator[Fault]:
    yield from _unknown_names(app)
    seen: set[frozenset[Tool]] = set()
    for agent in app.owners.values():
        yield from _too_large(agent)
        for fault in _overlaps(agent):
            if (pair := frozenset(fault[2])) not in seen:
                seen.add(pair)
                yield fault


def _unknown_names(app: App) -> Iterator[Fault]:
    """A snake_case word is taken for a tool if it follows "use" or "call", or starts or ends with a verb."""
    known = {*app.tools, *Code, "dry_run"}
    for node in (node for tool in app.tools.values() for node in subschemas(tool.spec.schema)):
        known |= {*node.get("properties", ()), *map(str, node.get("enum", ()))}
    for tool in own_tools(app).values():
        if not re.fullmatch(_SNAKE_CASE, tool.name):
            continue
        texts = [tool.description, *(str(n.get("description", "")) for n in subschemas(tool.spec.schema))]
        named = {
            mention["name"]
            for mention in _MENTION.finditer(" ".join(" ".join(texts).split()))
            if mention["cue"] or _has_a_verb(mention["name"])
        }
        if unknown := sorted(named - known):
            yield (
                "unknown-tool-named",
                f"It names {', '.join(unknown)}, and the app has no such tool.",
                [tool],
            )


def _has_a_verb(name: str) -> bool:
    first, *_, last = name.split("_")
    is_a_field = last in ("id", "ids", "at", "date", "status", "count", "cents", "amount", "number", "reason")
    return not is_a_field and (first in ACTIONS or last in ACTIONS)


def _too_large(agent: Agent | Gateway) -> Iterator[Fault]:
    tools = [tool for tool in agent.catalog.values() if not isinstance(tool, Builtin)]
    size = sum(len(tool.description) + len(compact(tool.spec.schema)) for tool in tools)
    if (len(tools) > MOST_TOOLS or size > MOST_BYTES) and not (isinstance(agent, Agent) and agent.searches):
        reason = (
            f"{type(agent).__name__} {agent.name} has {len(tools)} tools in {size // 1000:,} kB; "
            f"the limits are {MOST_TOOLS} tools and {MOST_BYTES // 1000} kB."
        )
        yield "catalog-too-large", reason, tools


def _overlaps(agent: Agent | Gateway) -> Iterator[Fault]:
    """Each tool against the most similar of those before it, so that n copies give n - 1 findings."""
    earlier: dict[Tool, set[str]] = {}
    for tool in (tool for tool in agent.catalog.values() if not isinstance(tool, Builtin)):
        own = {word.removesuffix("s") for word in words(tool.description) if word not in _FILLER}
        own = own - _GETS | {"get"} if own & _GETS else own
        shares = [
            (share, other)
            for other, theirs in earlier.items()
            if (share := len(own & theirs) / (len(own | theirs) or 1)) >= _MOST_SHARED
            and not _told_apart(tool, other)
        ]
        earlier[tool] = own
        if shares:
            share, other = max(shares, key=lambda pair: pair[0])
            yield (
                "overlap",
                f"It shares {share:.0%} of its description's words with {other.name}.",
                [tool, other],
            )


def _told_apart(one: Tool, other: Tool) -> bool:
    return (
        one.contract.writes != other.contract.writes
        or _sets_itself_apart(one, other)
        or _sets_itself_apart(other, one)
    )


def _sets_itself_apart(tool: Tool, other: Tool) -> bool:
    """It names the other tool, or its name and description agree on a subject that the other lacks."""
    own, theirs = " ".join(words(tool.description)), " ".join(words(other.description))
    subjects = [word[:6].removesuffix("s") for word in words(tool.name) if word not in READS | _FILLER]
    return other.name in re.findall(r"[\w-]+", tool.description) or any(
        subject in own and subject not in theirs for subject in subjects
    )
