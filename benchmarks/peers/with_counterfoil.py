"""Counterfoil on its defaults: policy, ledger, audit, full sync and the sandbox all on."""

from pydantic import BaseModel

from benchmarks.peers import workload
from counterfoil import Agent, App, Principal, tool
from counterfoil.worker.worker import run_worker


class Record(BaseModel):
    record_id: str
    size: int


def declare(name):
    @tool(
        side_effect="write" if name == "record_put" else "read",
        name=name,
        description=workload.description(name),
    )
    async def function(args: Record, ctx):
        return await workload.back_end(name, args.record_id, args.size)

    return function


TOOLS = [declare(name) for name in workload.tool_names(max(workload.CATALOGS))]
app = App(
    agents=[
        Agent(f"books{n}", model="openai-chat:scripted", instructions=workload.INSTRUCTIONS, tools=TOOLS[:n])
        for n in workload.CATALOGS
    ],
    policies="policies",
)


async def main():
    async with run_worker(app) as worker:

        async def run(id, task, tools):
            started = await worker.client.start(f"books{tools}", task, by=Principal("ana"), id=id)
            return (await started.result()).output

        await workload.measure(run, (await worker.client.workflows()).temporal)
