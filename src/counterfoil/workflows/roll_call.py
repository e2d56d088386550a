"""A starting worker's question to the others on its task queue."""

from temporalio import workflow

NAME = "CounterfoilRollCall"


@workflow.defn(name=NAME)
class RollCall:
    @workflow.run
    async def run(self) -> None:
        """Ending is the answer: the history says which worker ran this."""
