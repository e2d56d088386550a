"""The agent loop. The ledger holds the run's state; this keeps the order, the timers and the signals."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import takewhile
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    ChildWorkflowError,
    WorkflowAlreadyStartedError,
)

from counterfoil.core import wire
from counterfoil.core.wire import Ended, Next, Proposed, Start, Wait
from counterfoil.workflows import intake
from counterfoil.workflows.display import Display

# Activities are re-entrant, so Temporal may retry them for ever. Tools' own retries are the ledger's.
_OPTIONS: dict[str, Any] = {
    "start_to_close_timeout": timedelta(days=7),
    "heartbeat_timeout": timedelta(seconds=wire.HEARTBEAT_TIMEOUT),
    "retry_policy": RetryPolicy(
        initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5)
    ),
}
_MOST_EVENTS = 2_000
_MOST_BYTES = 2_000_000
_SIGNALS_AT_ONCE = 25


@workflow.defn(name=wire.WORKFLOW)
class AgentRun:
    @workflow.init
    def __init__(self, start: Any = None) -> None:
        self._start: Start = start
        self._id = workflow.info().workflow_id
        self._signals: list[Any] = intake.carried(start)
        self._signals_recorded = 0
        self._cancel_recorded = False
        self._wakes = 0
        self._rolling_over = False
        self._taken: tuple[Next, int] | None = None
        self._end: Ended | None = None

    @workflow.run
    async def run(self, start: Any = None) -> Any:
        intake.check(start)
        self._display = Display()
        loop = asyncio.create_task(self._loop())
        recorder = asyncio.create_task(self._record(loop))
        while not recorder.done():
            with suppress(asyncio.CancelledError):  # a write in flight must still finish and be recorded
                await workflow.wait_condition(recorder.done)
        loop.result()
        if self._end is None:
            workflow.continue_as_new(self._start | {"signals": self._signals})
        self._display.ended(self._end)
        if self._end["status"] == "cancelled" and self._cancel_recorded:
            raise asyncio.CancelledError
        if self._end["status"] == "failed":
            raise ApplicationError(self._end["summary"], type=self._end["code"], non_retryable=True)
        return self._end

    async def _loop(self) -> None:
        """Returns when the run has ended, or when it is time to continue as new."""
        while self._end is None:
            turn, wakes = await self._next_turn()
            if "end" in turn and wakes == self._wakes:  # otherwise a message may have reopened it
                self._end = turn["end"]
            elif "wait" in turn:
                await self._wait(self._id, turn["wait"], wakes)
            await self._calls(turn.get("calls", []))
            if self._history_is_long():
                return

    async def _next_turn(self) -> tuple[Next, int]:
        """The turn, and how many wakes had come before it was asked for."""
        taken, self._taken, wakes = self._taken, None, self._wakes
        return taken or (await self._activity(wire.MODEL_TURN, self._id, ticket=self._start["ticket"]), wakes)

    async def _calls(self, calls: list[Proposed]) -> None:
        """Leading reads run together, and the rest in order."""
        reads = list(takewhile(lambda call: not call["ordered"], calls))
        together = reads if len(reads) > 1 else []
        finished = all(await asyncio.gather(*map(self._call, together)))
        for call in calls[len(together) :]:
            finished = finished and await self._call(call, last=call is calls[-1])
            finished = finished and not self._history_is_long()

    async def _call(self, call: Proposed, *, last: bool = False) -> bool:
        """Returns False if it stopped early, to continue as new."""
        summary = call["summary"]
        # An activity costs Temporal more than a whole step costs us, so the last one takes the next turn too.
        then_turn = {"ticket": self._start["ticket"]} if last else {}
        while self._end is None:
            await self._catch_up()
            wakes = self._wakes
            step = await self._activity(call["tool"], call["id"], summary, **then_turn)
            if "child" in step:
                await self._delegate(call)
            elif "wait" in step:
                await self._wait(call["id"], step["wait"], wakes)
                summary = f"{call['summary']}, resumed after the {step['wait']['kind']} wait"
            else:
                self._taken = (step["turn"], wakes) if "turn" in step else None
                return True
            if self._history_is_long():
                self._rolling_over = True  # the calls beside this one must not keep it waiting
                break
        return False

    async def _catch_up(self) -> None:
        """A cancel that has arrived must come before a write, and a vote before its item's expiry."""
        arrived = self._signals_recorded + len(self._signals)
        await workflow.wait_condition(
            lambda: self._signals_recorded >= arrived and not self._cancel_unrecorded
        )

    async def _activity(self, name: str, id: str, summary: str | None = None, **more: Any) -> Next:
        while True:
            request = {"id": id, "mark": self._start["mark"], **more}
            with suppress(ActivityError):  # someone failed it by hand; the ledger knows where we are
                answer: Next = await workflow.execute_activity(name, request, summary=summary, **_OPTIONS)
                self._start["mark"] = answer.get("mark", self._start["mark"])
                return answer

    async def _wait(self, subject: str, wait: Wait, wakes: int) -> None:
        with self._display.waiting(subject, wait), suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._wakes != wakes or self._rolling_over,
                timeout=wait["seconds"],
                timeout_summary=wait["why"][:200],
            )

    async def _delegate(self, call: Proposed) -> None:
        start = self._start | {"signals": []}
        try:
            with self._display.delegating(call):
                await workflow.execute_child_workflow(
                    wire.WORKFLOW,
                    start,
                    id=call["id"],
                    static_summary=f"sub-agent {call['tool']}",
                    search_attributes=self._display.inherited,
                )
        except (WorkflowAlreadyStartedError, ChildWorkflowError):
            await workflow.sleep(1, summary=f"before looking at sub-agent {call['tool']} again")

    async def _record(self, loop: asyncio.Task[None]) -> None:
        """Has decisions and a cancel recorded, in the order of arrival, until the workflow may close."""
        while True:
            await workflow.wait_condition(
                lambda: bool(self._signals) or self._cancel_unrecorded or loop.done()
            )
            may_carry = _SIGNALS_AT_ONCE if self._end is None else 0
            if self._cancel_unrecorded:
                self._end = (await self._activity(wire.RECORD_CANCEL, self._id)).get("end", self._end)
                self._cancel_recorded = True
            elif loop.done() and len(self._signals) <= may_carry:
                return
            else:
                batch = self._signals[:_SIGNALS_AT_ONCE]
                await self._activity(wire.RECORD_DECISION, self._id, signals=batch)
                del self._signals[: len(batch)]
                self._signals_recorded += len(batch)
            self._wakes += 1

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Takes raw payloads, because Temporal would silently drop a signal that did not decode."""
        if name == wire.DECIDE:
            self._signals.append(intake.decode(arguments))
        else:  # `wake` only asks the run to look at the ledger again, so it needs no signature
            self._wakes += 1
            if self._end and self._end["status"] == "completed":  # a message may have reopened it
                self._end = None

    @property
    def _cancel_unrecorded(self) -> bool:
        return workflow.cancellation_reason() is not None and not self._cancel_recorded

    def _history_is_long(self) -> bool:
        info = workflow.info()
        return (
            self._rolling_over
            or info.is_continue_as_new_suggested()
            or info.get_current_history_length() > _MOST_EVENTS
            or info.get_current_history_size() > _MOST_BYTES
        )
