"""Every invalid input must give an error that a model can act on, and no valid one a stack trace."""

import re
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any

from jsonschema import Draft202012Validator

from counterfoil.core import limits
from counterfoil.core.failures import Code, Failure, ToolError
from counterfoil.core.redaction import mask
from counterfoil.core.settlement import Pending
from counterfoil.core.values import JsonObject, writer
from counterfoil.gate.results import LEFT_OUT, as_json
from counterfoil.quality.probe.bench import Bench, Fault, in_words
from counterfoil.tools.arguments import InvalidArguments, parse
from counterfoil.tools.tool import Tool

_EMPTY_PHRASE = re.compile(
    r"\W*(an? |the )?(unknown |unexpected |internal )?(error( occurred)?|(request |operation )?failed|failure"
    r"|something went wrong|not found|(invalid|bad)( request| input| arguments?| value)?)?\W*",
    re.IGNORECASE,
)


async def fuzz(bench: Bench, inputs: list[JsonObject], catalog: Collection[str]) -> AsyncIterator[Fault]:
    schema = Draft202012Validator(bench.tool.arguments.schema)
    for given in inputs:
        shown = writer()(mask(given, bench.tool.sensitive, lambda _: "..."))[:300]
        timed_out = False
        async for code, reason in _try(bench, schema, given, catalog):
            yield code, f"{reason} Arguments: {shown}"
            timed_out |= in_words(TimeoutError()) in reason
        if timed_out:  # each further input could take as long
            return


async def _try(
    bench: Bench, schema: Draft202012Validator, given: JsonObject, catalog: Collection[str]
) -> AsyncIterator[Fault]:
    tool = bench.tool
    try:
        frozen = tool.arguments.freeze(parse(writer()(given)))
    except InvalidArguments as refusal:
        if refusal.__cause__:
            yield "crash", f"A validator raised {in_words(refusal.__cause__)}."
        elif not _names_an_argument(str(refusal).removeprefix("arguments: "), tool, given):
            yield "vague-error", f"The error names no argument: {str(refusal)!r:.200}."
        return
    # A validator may tidy a value. That is no fault so long as the tool gets what the schema promises.
    if (breach := next(schema.iter_errors(given), None)) and not schema.is_valid(frozen):
        yield "invalid-accepted", f"{breach.json_path} breaks its {breach.validator}, and is let through."
        return
    for hook in ("preview", None) if "preview" in tool.hooks else (None,):
        before = await bench.effects()
        value = await bench.call(given, bench.new_call(), hook)
        who = "Its preview" if hook else "It"
        if await bench.effects() != before:
            if hook or not tool.contract.writes:
                yield "read-has-effect", f"{who} should only read, and the effect counter moved."
            elif isinstance(value, ToolError) and not (value.leaves_doubt or value.failure.steps):
                yield "error-has-effect", f"It raised {value.code}, which says that nothing was done."
        for code, reason in _judge(value, tool, catalog):
            yield code, f"{who} {reason}"


def _judge(value: Any, tool: Tool, catalog: Collection[str]) -> Iterator[Fault]:
    if isinstance(value, ToolError):
        if lack := _lack(value.failure, tool, catalog):
            yield "vague-error", f"raised {in_words(value)}, which {lack}."
    elif isinstance(value, BaseException):
        yield "crash", f"gave {in_words(value)}."
    else:
        result = as_json(value.result if isinstance(value, Pending) else value)
        if LEFT_OUT in result:
            yield "crash", f"returned a {type(value).__name__} that is not JSON, in whole or in part."
        if (size := len(result.encode())) > limits.SHOWN_RESULT_BYTES:
            yield "oversized-result", f"returned {size:,} bytes, which would be cut for the model."


def _lack(failure: Failure, tool: Tool, catalog: Collection[str]) -> str | None:
    """What keeps a model from acting on this error."""
    text = f"{failure.message} {failure.next_action or ''}"
    has_a_way_on = (
        failure.suggested_tool or failure.next_action or set(re.findall(r"[\w-]+", text)) & {*catalog}
    )
    if "Traceback (most recent call last)" in text:
        return "holds a stack trace"
    if failure.suggested_tool and failure.suggested_tool not in catalog:
        return f"suggests {failure.suggested_tool}, and the app has no such tool"
    if len(text) < 80 and _EMPTY_PHRASE.fullmatch(text):
        return "does not say what was wrong"
    if failure.code is Code.INVALID_ARGUMENTS and not _names_an_argument(text, tool, {}):
        return "names no argument"
    if failure.code is Code.AMBIGUOUS and not failure.candidates:
        return "has no candidates"
    if failure.code is Code.NOT_FOUND and not has_a_way_on:
        return "has no suggested_tool or next_action"
    return None


def _names_an_argument(text: str, tool: Tool, given: JsonObject) -> bool:
    names = {*tool.arguments.schema.get("properties", ()), *given}
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE) for name in names)
