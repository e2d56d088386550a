from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from temporalio import workflow

from benchmarks.peers import peer_worker
from benchmarks.peers.pydantic_agents import NO_LIMITS, agents

AGENTS = agents(TemporalDurability)


@workflow.defn
class Books:
    @workflow.run
    async def run(self, task: str, tools: int) -> str:
        return (await AGENTS[tools].run(task, usage_limits=NO_LIMITS)).output


async def main():
    plugins = [AgentPlugin(agent) for agent in AGENTS.values()]
    await peer_worker.measure(Books, client_plugins=[PydanticAIPlugin()], plugins=plugins)
