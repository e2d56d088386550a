"""CPU time of one `ask` as a conversation grows: python -m benchmarks.model_cpu [FORMAT ...]"""

import asyncio
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict, deque
from itertools import count

from counterfoil.core.conversation import Exchange, Prompt, ToolSpec
from counterfoil.models import build_model
from tests.support.model_server import MODELS, ModelServer, Says, environment

TURNS = (2, 30, 100)
RESULT = json.dumps({"status": "succeeded", "result": [{"id": n, "note": "x" * 78} for n in range(30)]})


def catalog(size):
    fields = {f"field_{n}": {"type": "string", "description": "What this field is for."} for n in range(5)}
    schema = {"type": "object", "properties": fields, "additionalProperties": False}
    return [ToolSpec(f"tool_{n}", "What this tool does. " * 5, schema) for n in range(size)]


async def converse(model, tools, costs):
    history, said = [], ["Reconcile the books."]
    for turn in range(1, TURNS[-1] + 3):
        prompt = Prompt(turn=turn, instructions="Be exact. " * 50, tools=tools, history=history, said=said)
        start = time.process_time()
        reply = await model.ask(prompt)
        costs[turn].append(1000 * (time.process_time() - start))
        history, said = [*history, Exchange(turn, said, reply, [RESULT])], []


async def measure(name, size, cached):
    model = build_model(name, {} if cached else {"tool_choice": "auto"})  # this setting turns the cache off
    tools, costs = catalog(size), defaultdict(list)
    for _ in range(3 if cached else 1):
        await converse(model, tools, costs)
    await model.aclose()
    return [statistics.median(cost for near in range(3) for cost in costs[turn + near]) for turn in TURNS]


def serve(pipe):
    ids = count()
    with ModelServer(lambda _: Says(calls=[(f"call_{next(ids)}", "tool_1", '{"field_1": "a"}')])) as server:
        server.requests = deque(maxlen=0)
        pipe.send(server.url)
        pipe.recv()


def main():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()  # its CPU is not counted
    os.environ.update(environment(ours.recv()))
    print(f"ms of CPU at turns {TURNS}, results of {len(RESULT):,} bytes")
    for format in sys.argv[1:] or MODELS:
        for size, cached in ((40, False), (40, True), (500, True)):
            costs = asyncio.run(measure(MODELS[format], size, cached))
            path = "converted once" if cached else "converted each time"
            print(f"{format:10}{size:4} tools  {path:20}", *(f"{cost:7.1f}" for cost in costs), flush=True)


if __name__ == "__main__":
    main()
