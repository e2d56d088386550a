"""Commands that run until they are told to stop, and then stop in order."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from counterfoil.worker.worker import Worker

T = TypeVar("T")


def until_signalled(work: Coroutine[Any, Any, T]) -> T | None:
    """Run `work`. A signal cancels it once, so that its clean-up is not cut short. None if it was."""

    async def run() -> T | None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
        stopping = False

        def stop() -> None:
            nonlocal stopping
            if not stopping:
                stopping = task.cancel()
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(signal.SIGHUP, stop)
        with suppress(asyncio.CancelledError):
            return await task
        return None

    return asyncio.run(run())


async def keep_working(worker: "Worker") -> None:
    """Return at the signal, or if the worker fails: leaving its block then raises the cause."""
    try:
        await asyncio.wait([worker.polling])
    except asyncio.CancelledError:
        if task := asyncio.current_task():
            task.uncancel()
        if sys.stderr.isatty():  # anywhere else it holds only JSON logs
            print("Stopping. Writes in flight will finish first.", file=sys.stderr)
