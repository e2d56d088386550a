"""An event loop whose time moves only when it is told to.

The libraries for this either forbid threads or wait for them in real time, and a tool that stays blocked in
its thread is one of the things that the walks are for.
"""

import asyncio
import selectors
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from unittest.mock import patch

_TOOL_THREADS = "counterfoil-tool"
_clock = ContextVar("clock", default=time.monotonic)


@contextmanager
def monotonic_is(clock):
    """Have `time.monotonic` read this clock, here and in what starts from here. Other threads keep theirs."""
    token = _clock.set(clock)
    try:
        with patch("time.monotonic", lambda: _clock.get()()):
            yield
    finally:
        _clock.reset(token)


class _Idler(selectors.SelectSelector):
    """Has no I/O to report. It says when the loop has nothing to do, and for how long."""

    def __init__(self, on_idle):
        super().__init__()
        self._on_idle = on_idle

    def select(self, timeout=None):
        if timeout != 0:
            self._on_idle(timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = self._until = 0.0
        self._parked = {}  # each blocked thread, with the event that lets it go on
        self._called = False  # by a thread, since it was last idle
        super().__init__(_Idler(self._idle))

    def time(self):
        return self._now

    def run_for(self, seconds=0):
        """Let this much time pass. Returns when every task and every thread is waiting for something."""
        self._until = self._now + seconds
        self.run_forever()

    def park(self, go_on):
        """Block the calling thread until the event is set. The loop goes on without it."""
        self._parked[threading.current_thread()] = go_on
        go_on.wait()

    def run_in_executor(self, executor, *job):
        """Each job has a thread that ends with it, so that the loop can tell when it has."""
        pool = ThreadPoolExecutor(1, _TOOL_THREADS)
        try:
            return super().run_in_executor(pool, *job)
        finally:
            pool.shutdown(wait=False)

    def call_soon_threadsafe(self, *call, **options):
        self._called = True
        return super().call_soon_threadsafe(*call, **options)

    def _idle(self, next_timer):
        if self._wait_for_threads():
            return  # they may have left the loop some work
        if next_timer is not None and self._now + next_timer <= self._until:
            self._now += next_timer
        else:
            self._now = self._until
            self.stop()

    def _wait_for_threads(self):
        """Wait until each tool's thread is parked or gone. True if one has called on the loop."""
        for thread in threading.enumerate():
            while thread.name.startswith(_TOOL_THREADS) and self._is_busy(thread):
                thread.join(0.00005)
        called, self._called = self._called, False
        return called

    def _is_busy(self, thread):
        return thread.is_alive() and (thread not in self._parked or self._parked[thread].is_set())
