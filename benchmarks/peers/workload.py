"""The tools and the measuring that every contestant shares. It runs in the peers' environment too."""

import asyncio
import json
import os
import sys
import time
import uuid
from dataclasses import dataclass
from functools import cache

import aiohttp

INSTRUCTIONS = "You keep the books. Read and write records until the task is done."
CATALOGS = (2, 40)


@dataclass(frozen=True)
class Scenario:
    calls: int
    size: int  # bytes in each result
    at_once: int
    runs: int
    tools: int = 2

    @property
    def name(self):
        crowd = "alone" if self.at_once == 1 else f"{self.at_once} at once"
        catalog = f", {self.tools} tools" if self.tools > 2 else ""
        return f"{self.calls} calls x {self.size // 1000} kB, {crowd}{catalog}"


SCENARIOS = [
    Scenario(calls=30, size=2000, at_once=12, runs=12),
    Scenario(calls=4, size=1000, at_once=32, runs=96),
    Scenario(calls=4, size=1000, at_once=1, runs=20),
    Scenario(calls=100, size=4000, at_once=4, runs=4, tools=40),
]


def tool_names(count):
    return ["record_get", "record_put", *(f"report_{number}_get" for number in range(count - 2))]


def description(name):
    return (
        f"Carries out {name} on one record of the books. Use it when the task names that record; "
        "do not use it to search. Returns the record's text, of the size asked for."
    )


@cache
def session():
    return aiohttp.ClientSession(os.environ["BACK_END_URL"])


async def back_end(name, record_id, size):
    async with session().post(f"/tools/{name}", json={"record_id": record_id, "size": size}) as response:
        return await response.json()


def plain_tool(name):
    """A tool as the peers take it: a typed function with a docstring."""

    async def function(record_id: str, size: int) -> dict:
        return await back_end(name, record_id, size)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = description(name)
    return function


async def measure(run, temporal=None):
    """`run(id, task, tools)` carries out one run. Prints a line of figures for each scenario in argv."""
    for tools in CATALOGS:
        await _batch(run, Scenario(calls=4, size=1000, at_once=4, runs=8, tools=tools))  # warm up
    for scenario in (Scenario(**fields) for fields in json.loads(sys.argv[1])):
        await _writes()
        cpu, began = time.process_time(), time.perf_counter()
        ids = await _batch(run, scenario)
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        calls = scenario.runs * scenario.calls
        assert await _writes() == calls // 2, "the back end did not get each write once"
        figures = {
            "calls/s": calls / seconds,
            "ms a run": 1000 * seconds * scenario.at_once / scenario.runs,
            "CPU ms a call": 1000 * cpu / calls,
        }
        if temporal:
            described = await temporal.get_workflow_handle(ids[0]).describe()
            figures["history KiB"] = described.raw_info.history_size_bytes / 1024
        print(json.dumps({"scenario": scenario.name, "figures": figures}), flush=True)
    await session().close()


async def _batch(run, scenario):
    ids = [f"bench-{uuid.uuid4().hex[:10]}" for _ in range(scenario.runs)]
    slots = asyncio.Semaphore(scenario.at_once)

    async def one(id):
        async with slots:
            output = await run(id, f"calls={scenario.calls} size={scenario.size}", scenario.tools)
        assert output == "Done.", output

    await asyncio.gather(*map(one, ids))
    return ids


async def _writes():
    async with session().post("/writes") as response:
        return await response.json()
