"""Running users' functions against a deadline, and reading what they return or raise."""

import asyncio
import contextvars
import inspect
import logging
import threading
import time
import traceback
from concurrent.futures import Future
from typing import Any

from pydantic_core import to_json

from counterfoil.activities import trace_ids
from counterfoil.core.failures import Code, Failure, ToolError
from counterfoil.core.lifecycle import NO_REPLY, Outcome
from counterfoil.core.redaction import Redactor, where_raised
from counterfoil.core.values import clip, compact, plain
from counterfoil.core.whereabouts import current_call
from counterfoil.tools.tool import Function, ToolContext

log = logging.getLogger(__name__)

_MESSAGE_BYTES = 4_000
_LIST_BYTES = 12_000
_LONGEST_RETRY_AFTER = 86_400
_CRASHED = Failure(code=Code.INTERNAL_ERROR, message="The tool failed unexpectedly.", retryable=True)
_UNREADABLE = "The call succeeded, but its result could not be turned into JSON."


class Invocation:
    """One call of a function. `deadline` is on the monotonic clock, which runs on while we are frozen."""

    def __init__(
        self, function: Function, args: Any, ctx: ToolContext, deadline: float, *, hook: bool = False
    ) -> None:
        self.deadline = deadline
        self._hook = hook
        self._in_thread = False
        self.exit = asyncio.create_task(self._run(function, args, ctx))  # gives the value or the exception

    async def in_time(self) -> bool:
        """Wait until the deadline, then cancel. A thread cannot be cancelled, and runs on."""
        await asyncio.wait([self.exit], timeout=max(self.deadline - time.monotonic(), 0))
        if not self.exit.done() and not self._in_thread:
            self.exit.cancel()
            await asyncio.wait([self.exit], timeout=0.05)
        return self.exit.done()

    def value(self) -> Any:
        return TimeoutError() if not self.exit.done() or self.exit.cancelled() else self.exit.result()

    async def _run(self, function: Function, args: Any, ctx: ToolContext) -> Any:
        def call() -> Any:
            if time.monotonic() >= self.deadline:
                raise ToolError(Code.DEPENDENCY_UNAVAILABLE, "The deadline passed first.", applied=False)
            return function(args, ctx)

        current_call.set({"run_id": ctx.run_id, "call_id": ctx.call_id})  # this task has its own context
        trace_ids.enter(ctx.call_id, None if self._hook else ctx.attempt)
        try:
            if inspect.iscoroutinefunction(function):
                return await call()
            self._in_thread = True
            value = await _on_own_thread(call)
            self._in_thread = False
            return await value if inspect.isawaitable(value) else value
        except asyncio.CancelledError:
            return TimeoutError()
        except BaseException as error:  # a tool's sys.exit() must not take the worker with it
            return error


def _on_own_thread(call: Any) -> asyncio.Future[Any]:
    """Not a pool, which blocked functions would fill, and which would keep the process from exiting."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_result(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="counterfoil-tool", daemon=True).start()
    return asyncio.wrap_future(future)


async def consult(hook: Function, args: Any, ctx: ToolContext, seconds: float) -> Any:
    """What a hook that only reads returns, or the exception that it raised."""
    invocation = Invocation(hook, args, ctx, time.monotonic() + seconds, hook=True)
    await invocation.in_time()
    return invocation.value()


def log_fault(event: str, error: BaseException, redact: Redactor, *, discreet: bool, **about: str) -> None:
    """Log an exception with no secret in it, whatever handler prints it. If `discreet`, with no text."""
    if log.isEnabledFor(logging.ERROR):
        record = log.makeRecord(log.name, logging.ERROR, __file__, 0, event, (), None, extra=about)
        record.exc_text = redact(
            where_raised(error) if discreet else "".join(traceback.format_exception(error))
        )
        log.handle(record)


def outcome_of(
    value: Any, *, writes: bool, redact: Redactor, ctx: ToolContext, discreet: bool = True
) -> Outcome:
    """`discreet` is for a tool with sensitive values, which its exceptions may quote."""
    about = {"run_id": ctx.run_id, "call_id": ctx.call_id}
    if isinstance(value, ToolError):
        failure = _fit_for_model(value.failure, redact)
        if writes and failure.steps:
            return Outcome("partial", failure.model_copy(update={"retryable": False}))
        pause = min(value.retry_after or 0, _LONGEST_RETRY_AFTER)
        if not value.leaves_doubt or (not writes and value.code is not Code.UNCERTAIN):
            return Outcome("none", failure, pause)
        doubt = failure
        if value.code is not Code.DEPENDENCY_UNAVAILABLE:  # its words help whoever resolves the call
            doubt = NO_REPLY.model_copy(update={"message": failure.message or NO_REPLY.message})
        return Outcome("unknown" if writes else "none", doubt, pause)
    if isinstance(value, BaseException):
        timed_out = isinstance(value, TimeoutError)
        log_fault("tool_timed_out" if timed_out else "tool_raised", value, redact, discreet=discreet, **about)
        return Outcome("unknown" if writes else "none", NO_REPLY if timed_out or writes else _CRASHED)
    try:
        result = to_json(value, inf_nan_mode="strings", by_alias=True).decode()
        return Outcome("succeeded", result=redact.in_json(result))
    except Exception as error:
        log_fault("result_unserialisable", error, redact, discreet=discreet, **about)
        if writes:
            return Outcome("succeeded", result=compact({"note": _UNREADABLE}))
        return Outcome("none", Failure(code=Code.INTERNAL_ERROR, message="The tool's result is not JSON."))


def _fit_for_model(failure: Failure, redact: Redactor) -> Failure:
    def text(value: str | None) -> str | None:
        return value and clip(redact(value), _MESSAGE_BYTES)

    def entries(values: list[Any] | None) -> list[Any] | None:
        kept: list[Any] = []
        room = _LIST_BYTES
        for value in values or ():
            try:
                entry = redact.within(plain(value))
                room -= len(compact(entry).encode())
            except ValueError:
                entry = "(not JSON)"
            kept.append(entry if room >= 0 else f"(and {len(values or ()) - len(kept)} more)")
            if room < 0:
                break
        return kept or None

    texts = {
        name: text(getattr(failure, name)) for name in ("message", "next_action", "reason", "suggested_tool")
    }
    return failure.model_copy(
        update=texts | {"candidates": entries(failure.candidates), "steps": entries(failure.steps)}
    )
