from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.peers import pydantic_agents, workload

DBOS(config={"name": "books", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})
workload.back_end = DBOS.step()(workload.back_end)  # otherwise its tool calls are not durable
AGENTS = pydantic_agents.agents(DBOSDurability)


@DBOS.workflow()
async def books(task, tools):
    return (await AGENTS[tools].run(task, usage_limits=pydantic_agents.NO_LIMITS)).output


async def main():
    async def run(id, task, tools):
        with SetWorkflowID(id):
            return await books(task, tools)

    DBOS.launch()
    await workload.measure(run)
    DBOS.destroy()
