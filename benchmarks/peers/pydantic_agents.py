"""Pydantic AI agents with the model built once, on the SDK's aiohttp transport."""

from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from benchmarks.peers import workload

NO_LIMITS = UsageLimits(request_limit=None)


def agents(durability):
    client = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=0)
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
    return {
        count: Agent(
            model,
            name=f"books{count}",
            instructions=workload.INSTRUCTIONS,
            tools=[workload.plain_tool(name) for name in workload.tool_names(count)],
            capabilities=[durability()],
        )
        for count in workload.CATALOGS
    }
