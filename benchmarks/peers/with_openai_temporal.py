"""Model calls run as local activities, which is the plugin's fastest documented setting."""

import os
from datetime import timedelta

from agents import Agent, OpenAIProvider, Runner
from openai import AsyncOpenAI, DefaultAioHttpClient
from temporalio import activity, workflow
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool

from benchmarks.peers import peer_worker, workload

ACTIVITIES = [
    activity.defn(workload.plain_tool(name)) for name in workload.tool_names(max(workload.CATALOGS))
]
TOOLS = [activity_as_tool(each, start_to_close_timeout=timedelta(seconds=30)) for each in ACTIVITIES]
AGENTS = {
    count: Agent(name="books", model="scripted", instructions=workload.INSTRUCTIONS, tools=TOOLS[:count])
    for count in workload.CATALOGS
}


@workflow.defn
class Books:
    @workflow.run
    async def run(self, task: str, tools: int) -> str:
        parts = [{"role": "user", "content": [{"type": "input_text", "text": task}]}]
        return (await Runner.run(AGENTS[tools], parts, max_turns=1000)).final_output


async def main(local=True):
    # Otherwise it uploads traces. The plugin's own trace provider ignores `set_tracing_disabled`.
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    client = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=0)
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(use_local_activity=local),
        model_provider=OpenAIProvider(openai_client=client, use_responses=False),
        add_temporal_spans=False,
    )
    async with client:
        await peer_worker.measure(Books, client_plugins=[plugin], activities=ACTIVITIES)
