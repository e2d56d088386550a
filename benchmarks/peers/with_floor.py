"""What Temporal alone costs: our activities and their HTTP requests, and nothing else."""

import json
from datetime import timedelta

from temporalio import activity, workflow

from benchmarks.peers import peer_worker, workload

OPTIONS = {"start_to_close_timeout": timedelta(days=7), "heartbeat_timeout": timedelta(seconds=8)}


@activity.defn
async def step(request):
    """Makes the call, if there is one, and asks the model for the next."""
    task, made, call = request
    if call:
        await workload.back_end(call["name"], **json.loads(call["arguments"]))
    body = {"task": task, "messages": [{"tool_call_id": 0}] * made}
    async with workload.session().post("/v1/chat/completions", json=body) as response:
        message = (await response.json())["choices"][0]["message"]
    return message["content"] or message["tool_calls"][0]["function"]


@workflow.defn
class Books:
    @workflow.run
    async def run(self, task: str, tools: int) -> str:
        made, answer = 0, None
        while not isinstance(answer, str):
            answer = await workflow.execute_activity(step, [task, made, answer], **OPTIONS)
            made += 1
        return answer


async def main():
    await peer_worker.measure(Books, client_plugins=[], activities=[step])
