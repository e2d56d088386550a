"""The threads and tasks that an attempt has started. Until they end, it may still have its effect.

Cancelling `await asyncio.to_thread(pay)` stops the waiting and not the paying. Python keeps no record of who
started a job or a task, so this wraps the places where they begin. Outside an attempt that does nothing.
"""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

import anyio.lowlevel

_LOOK_EVERY = 0.02  # seconds, at first

_current: ContextVar["Background | None"] = ContextVar("background", default=None)


class Background:
    """What one attempt has started, and is still running."""

    def __init__(self) -> None:
        self._running: set[Future[Any] | asyncio.Future[Any]] = set()

    def collect(self) -> None:
        """Count whatever the current task starts from now on, and whatever that starts."""
        _watch_pools()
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
def _watch_pools() -> None:
    for executor in (ThreadPoolExecutor, ProcessPoolExecutor):
        executor.submit = _watched(executor.submit)  # type: ignore[method-assign]
    backend: Any = anyio.lowlevel.current_token().backend_class  # AnyIO has a pool of its own
    backend.run_sync_in_worker_thread = _watched_in_anyio(backend.run_sync_in_worker_thread)


def _watched(submit: Callable[..., Future[Any]]) -> Any:
    @functools.wraps(submit)
    def watched(*args: Any, **kwargs: Any) -> Future[Any]:
        job = submit(*args, **kwargs)
        if owner := _current.get():
            owner.add(job)
        return job

    return watched


def _watched_in_anyio(run: Callable[..., Awaitable[Any]]) -> Any:
    async def watched(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (owner := _current.get()):
            return await run(function, *args, **kwargs)
        job: Future[None] = Future()

        def as_job(*arguments: Any) -> Any:
            if not job.set_running_or_notify_cancel():
                return None
            try:
                return function(*arguments)
            finally:
                job.set_result(None)

        owner.add(job)
        try:
            return await run(as_job, *args, **kwargs)
        finally:
            job.cancel()  # if no thread has taken it yet, none will run it

    return staticmethod(watched)
