"""Running users' functions against a deadline."""

import asyncio
import contextvars
import inspect
import threading
import time
from concurrent.futures import Future
from typing import Any

from counterfoil.core.failures import Code, ToolError
from counterfoil.core.log_context import current_call
from counterfoil.gate import trace_ids
from counterfoil.tools.tool import Function, ToolContext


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
