"""Clients that other people wrote, each as a `send` for `OnePayment`. Their models are scripted.

Each imports its own framework, so that a new process need not load them all.
"""

import asyncio
import json
from pathlib import Path

from tests.mcp.test_one_payment import official_client
from tests.support.needs import needs


async def python_with_a_handshake(*job):
    return await official_client(*job, mode="legacy")


async def typescript_1(*job):
    return await _node(1, *job)


async def typescript_2(*job):
    return await _node(2, *job)


async def _node(*job):
    script = Path(__file__).with_name("pay.mjs")
    node = await asyncio.create_subprocess_exec(needs("node"), script, stdin=-1, stdout=-1, stderr=-1)
    out, err = await node.communicate(json.dumps(job).encode())
    assert node.returncode == 0, err[-1000:]
    return out.decode()


async def pydantic_ai_agent(url, token, args, seconds):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.function import FunctionModel

    def pay_and_repeat_the_answer(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("pay", args)])
        seen = messages[-1].parts[-1].content
        return ModelResponse([TextPart(seen if isinstance(seen, str) else json.dumps(seen))])

    toolset = MCPToolset(url, auth=token, read_timeout=seconds, init_timeout=60, tool_error_behavior="failed")
    return (await Agent(FunctionModel(pay_and_repeat_the_answer), toolsets=[toolset]).run("Pay.")).output


async def openai_agent(url, token, args, seconds):
    from agents import Agent, RunConfig, Runner
    from agents.mcp import MCPServerStreamableHttp
    from agents.testing import ScriptedModel, assistant_message, function_call

    model = ScriptedModel([[function_call("pay", args, call_id="1")], [assistant_message("Done.")]])
    reach = {"url": url, "headers": {"authorization": f"Bearer {token}"}}
    async with MCPServerStreamableHttp(reach, client_session_timeout_seconds=seconds) as server:
        agent = Agent("clerk", model=model, mcp_servers=[server])
        run = await Runner.run(agent, "Pay.", run_config=RunConfig(tracing_disabled=True))
    [seen] = [item.output for item in run.new_items if item.type == "tool_call_output_item"]
    return seen if isinstance(seen, str) else seen["text"]


async def langgraph_agent(url, token, args, seconds):
    from fastmcp import Client
    from langchain.agents import create_agent
    from langchain.mcp import MCPAdapter
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    steps = [AIMessage("", tool_calls=[{"name": "pay", "args": args, "id": "1"}]), AIMessage("Done.")]
    async with MCPAdapter(Client(url, auth=token, timeout=seconds, init_timeout=60)) as adapter:
        graph = create_agent(Scripted(messages=iter(steps)), await adapter.list_tools())
        seen = (await graph.ainvoke({"messages": ["Pay."]}))["messages"][-2]
    assert (seen.status == "success") == seen.text.startswith('{"status":"succeeded"')
    return seen.text
