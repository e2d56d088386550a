"""The threads and tasks that an attempt has started. Until they end, it may still have its effect.

Cancelling `await asyncio.to_thread(pay)` stops the waiting and not the paying. Python keeps no record of who
started a job or a task, so this wraps the two places where they begin. Outside an attempt that does nothing.
"""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import anyio.to_thread

_LOOK_EVERY = 0.02  # seconds, at first

_current: ContextVar["Background | None"] = ContextVar("background", default=None)


class Background:
    def __init__(self) -> None:
        self._running: set[Future[Any] | asyncio.Future[Any]] = set()

    def collect(self) -> None:
        """Count whatever the current task starts from now on, and whatever that starts."""
        _watch_executors()
        loop = asyncio.get_running_loop()
        if not isinstance(factory := loop.get_task_factory(), _WatchedTasks):
            loop.set_task_factory(_WatchedTasks(factory))
        _current.set(self)

    def add(self, work: Future[Any] | asyncio.Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    @property
    def running(self) -> bool:
        return bool(self._running)

    def waits_for_anyio(self, task: asyncio.Task[Any]) -> bool:
        """Whether the task or one of its own waits for a thread of AnyIO's, which a cancel would lose."""
        borrowers = anyio.to_thread.current_default_thread_limiter().statistics().borrowers
        return any(each is task or each in self._running for each in borrowers)

    async def wait(self) -> None:
        pause = _LOOK_EVERY
        while self._running:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 1)


class _WatchedTasks:
    """A task factory in front of the loop's own."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        task = self._inner(loop, coro, **options) if self._inner else asyncio.Task(coro, loop=loop, **options)
        context = options.get("context")
        if owner := _current.get() if context is None else context.get(_current):
            owner.add(task)
        return task


@functools.cache
def _watch_executors() -> None:
    for executor in (ThreadPoolExecutor, ProcessPoolExecutor):
        executor.submit = _watched(executor.submit)  # type: ignore[method-assign]


def _watched(submit: Callable[..., Future[Any]]) -> Any:
    @functools.wraps(submit)
    def watched(*args: Any, **kwargs: Any) -> Future[Any]:
        job = submit(*args, **kwargs)
        if owner := _current.get():
            owner.add(job)
        return job

    return watched
