"""The child workflow that withdraws a call, or cancels a run, whose caller has gone."""

import asyncio
from contextlib import suppress

from temporalio import workflow

from counterfoil.temporal import wire

_HEAD_START_SECONDS = 2  # most calls end sooner, and then cost the watcher no activity


@workflow.defn(name=wire.WATCHER)
class Watcher:
    """Temporal asks it to cancel when its parent closes, which is only a hint to look at once.

    A retry and continue-as-new close the parent too, and a reset sends no word at all. So it asks Temporal
    whether the caller lives on, and keeps asking. The caller never waits for it to end: after a reset, that
    news can be lost.
    """

    def __init__(self) -> None:
        self._abandoned: bool | None = None

    @workflow.run
    async def run(self, watch: wire.Watch) -> None:
        delay = _HEAD_START_SECONDS
        while self._abandoned is None:
            with suppress(asyncio.CancelledError):
                await self._watch_until_told(watch, delay)
            delay = 0
        if self._abandoned:
            withdraw = wire.Withdraw(watch.subject, insist=True)
            # The caller's close must not stop this.
            withdrawing = workflow.start_activity(wire.WITHDRAW, withdraw, **wire.POLLING)
            while not withdrawing.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(withdrawing)

    @workflow.signal
    def conclude(self, abandoned: bool) -> None:
        self._abandoned = self._abandoned or abandoned

    async def _watch_until_told(self, watch: wire.Watch, delay: float) -> None:
        if delay:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._abandoned is not None, timeout=delay)
                return
        looking = workflow.start_activity(wire.WATCH, watch, result_type=bool, **wire.POLLING)
        # Or asyncio logs each look that we cancel as an error that nobody retrieved.
        looking.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await workflow.wait_condition(lambda: self._abandoned is not None or looking.done())
        finally:
            looking.cancel()
        if self._abandoned is None:
            self._abandoned = looking.result()
