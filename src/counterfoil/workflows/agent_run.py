"""The agent loop: a turn, then its calls in order, then the next turn."""

import asyncio
from itertools import takewhile
from typing import Any

from temporalio import workflow
from temporalio.exceptions import (
    ChildWorkflowError,
    WorkflowAlreadyStartedError,
)

from counterfoil.core import wire
from counterfoil.core.wire import Next, Proposed
from counterfoil.workflows.run import RunWorkflow


@workflow.defn(name=wire.WORKFLOW)
class AgentRun(RunWorkflow):
    @workflow.init
    def __init__(self, start: Any = None) -> None:
        super().__init__(start)
        self._taken: tuple[Next, int] | None = None

    @workflow.run
    async def run(self, start: Any = None) -> Any:
        return await self._run()

    async def _loop(self) -> None:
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
