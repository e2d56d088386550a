"""CPU that telemetry and redaction take for each call: `python benchmarks/telemetry.py 2>/dev/null`.

Times the worker's own observer on real runs with a scripted model. Spans are made but not exported.
"""

import asyncio
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel

from counterfoil import Agent, App, tool
from counterfoil.core.redaction import Redactor
from counterfoil.core.values import compact
from counterfoil.programs import free_port
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.worker import logs

CALLS, RUNS = 30, 10
ROW = {"id": "task-81723", "url": "https://shop.example/orders/81723", "note": "Left with a neighbour."}


class Args(BaseModel):
    n: int


@tool(side_effect="read")
async def read(args: Args, ctx):
    """Does nothing."""


@tool(side_effect="write")
async def write(args: Args, ctx):
    """Does nothing."""


async def observed(**settings):
    steps = [call("write" if n % 2 else "read", n=n) for n in range(CALLS)]
    app = App(agents=[Agent("bench", model=ScriptedModel(*steps, "Done."), tools=[read, write])])
    spent = []
    async with Stack(app, **settings) as stack:
        observers = stack.worker.runtime.db.observers
        [ours] = [each for each in observers if "telemetry" in each.__module__]

        def timed(tx):
            began = time.thread_time()
            ours(tx)
            spent.append(time.thread_time() - began)

        observers[place := observers.index(ours)] = timed
        runs = [await stack.start() for _ in range(RUNS)]
        await asyncio.gather(*(run.result() for run in runs))
        observers[place] = ours
    return sum(spent) / (CALLS * RUNS)


def redacting(size, last=""):
    redact = Redactor({f"SERVICE_{n}_API_KEY": f"made-up-secret-{n}" for n in range(5)})
    text, times = compact([*[ROW] * (size // len(compact(ROW))), last]), max(3, 1_000_000 // size)
    began = time.thread_time()
    for _ in range(times):
        redact.in_json(text)
    return (time.thread_time() - began) / times


async def main():
    logs.configure()
    found = {"logs": await observed()}
    found["logs and metrics"] = await observed(metrics_address=f"127.0.0.1:{free_port()}")
    trace.set_tracer_provider(TracerProvider())
    found["logs, metrics and spans"] = await observed(metrics_address=f"127.0.0.1:{free_port()}")
    found["redacting 2 kB"], found["redacting 3 MB"] = redacting(2_000), redacting(3_000_000)
    found["redacting 3 MB that holds a secret"] = redacting(3_000_000, "made-up-secret-1")
    for name, seconds in found.items():
        print(f"{name:36}{seconds * 1000:8.2f} ms")


if __name__ == "__main__":
    asyncio.run(main())
