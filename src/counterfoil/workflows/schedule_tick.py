"""What a Temporal Schedule starts. It only prompts: the database says whether a run is due, and whose."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from counterfoil.core import schedules


@workflow.defn(name=schedules.WORKFLOW)
class ScheduleTick:
    @workflow.run
    async def run(self, name: Any = None) -> Any:
        tick = await self._start_due(name)
        if tick["next_in"] is not None:  # Temporal's clock may be ahead of the database's
            await workflow.sleep(tick["next_in"], summary="until it is due by the database's clock")
            tick = await self._start_due(name)
        return tick["outcome"]

    async def _start_due(self, name: Any) -> schedules.Tick:
        tick: schedules.Tick = await workflow.execute_activity(
            schedules.START_DUE,
            str(name),
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
        )
        return tick
