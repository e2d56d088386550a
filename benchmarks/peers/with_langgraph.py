from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from openai import DefaultAioHttpClient

from benchmarks.peers import workload


async def main():
    model = ChatOpenAI(model="scripted", max_retries=0, http_async_client=DefaultAioHttpClient())
    tools = [workload.plain_tool(name) for name in workload.tool_names(max(workload.CATALOGS))]
    async with AsyncSqliteSaver.from_conn_string("langgraph.sqlite") as saver:
        agents = {
            count: create_agent(model, tools[:count], system_prompt=workload.INSTRUCTIONS, checkpointer=saver)
            for count in workload.CATALOGS
        }

        async def run(id, task, tools):
            config = {"configurable": {"thread_id": id}, "recursion_limit": 1000}
            state = await agents[tools].ainvoke({"messages": [("user", task)]}, config, durability="sync")
            return state["messages"][-1].content

        await workload.measure(run)
