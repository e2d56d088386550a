"""Reading a tool's `.statement` hook, page by page."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from counterfoil.core.failures import ToolError
from counterfoil.core.lifecycle import jittered
from counterfoil.core.principal import Principal
from counterfoil.core.statements import Period, Statement
from counterfoil.gate.invocation import consult
from counterfoil.tools.tool import Tool, ToolContext

_TRIES = 3  # of one page
_MOST_IDLE_PAGES = 100  # in a row, that are empty or have come before
_READER = Principal("counterfoil", via="runtime")


class Unreadable(Exception):
    """The statement was not read whole. The message says why, and may quote the back end."""


async def pages(tool: Tool, deps: Any, since: float, until: float) -> AsyncIterator[Statement]:
    """Each page of the period. Raises Unreadable, at the latest after the last, if some may be missing."""
    start, end = datetime.fromtimestamp(since, UTC), datetime.fromtimestamp(until, UTC)
    ctx = ToolContext(principal=_READER, idempotency_key="", run_id="", call_id="", attempt=1, deps=deps)
    seen: set[int] = set()
    cursor, number, idle, repeated = None, 0, 0, 0
    while True:
        number += 1
        page = await _page(tool, Period(start, end, cursor), ctx, number)
        content = hash(tuple((entry.id, entry.status) for entry in page.entries))
        if page.entries and content in seen:
            repeated = repeated or number  # it may stand in the place of one that never came
        idle = idle + 1 if content in seen else 0
        seen.add(content)
        yield page
        cursor = page.cursor
        if cursor in (None, "") or idle >= _MOST_IDLE_PAGES:
            break
    if repeated:
        raise Unreadable(f"Page {repeated} repeats an earlier one. Make the hook go on from period.cursor.")
    if idle >= _MOST_IDLE_PAGES:
        raise Unreadable(
            f"{idle} pages in a row were empty. Make the hook give no cursor with its last page."
        )


async def _page(tool: Tool, period: Period, ctx: ToolContext, number: int) -> Statement:
    for tries in range(1, _TRIES + 1):
        value = await consult(tool.hooks["statement"], period, ctx, tool.contract.timeout.total_seconds())
        if isinstance(value, Statement):
            return value
        if not isinstance(value, BaseException):
            raise Unreadable(
                f"The hook returned a {type(value).__name__}. Return Statement(entries, cursor=...)."
            )
        if tries == _TRIES or not _may_pass(value):
            break
        await asyncio.sleep(max(jittered(0.2, 5, tries), min(getattr(value, "retry_after", 0) or 0, 60)))
    cause = "no answer within its timeout" if isinstance(value, TimeoutError) else f"{value!r:.300}"
    raise Unreadable(f"Page {number} could not be read: {cause}.")


def _may_pass(error: BaseException) -> bool:
    return error.failure.retryable if isinstance(error, ToolError) else not isinstance(error, ValueError)
