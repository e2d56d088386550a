"""Commands that run until they are told to stop, and then stop in order."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from counterfoil.core.errors import SetupError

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
    """Return at the signal, so that the blocks around this end as usual. Raise if the worker fails."""
    try:
        await asyncio.wait([worker.polling])
    except asyncio.CancelledError:
        if task := asyncio.current_task():
            task.uncancel()
        with suppress(OSError):  # the terminal may have gone
            print("Stopping. Writes in flight will finish first.", file=sys.stderr)
        return
    raise SetupError(f"The worker stopped polling Temporal: {worker.polling.exception()}")
