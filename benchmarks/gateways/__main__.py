"""Sends 1 kB writes through each gateway with the official MCP client, and prints medians."""

import argparse
import asyncio
import secrets
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.figures import cell
from benchmarks.gateways import back_end
from benchmarks.gateways.contestants import CONTESTANTS, running
from counterfoil.programs import free_port

CONNECTIONS = 16
ALONE, AT_ONCE = "Alone, ms", f"{CONNECTIONS} connections, calls/s"


@asynccontextmanager
async def writer(endpoint):
    """A connection of its own, warmed up, as a function that makes one write and returns its seconds."""
    async with (
        httpx2.AsyncClient(headers=endpoint.headers, timeout=60) as http,
        Client(streamable_http_client(endpoint.url, http_client=http)) as client,
    ):
        [name] = [tool.name for tool in (await client.list_tools()).tools if "put" in tool.name]

        async def write():
            args, began = (
                {"record_id": secrets.token_hex(8), "text": "lorem ipsum " * 85},
                time.perf_counter(),
            )
            result = await client.call_tool(name, args)
            if result.is_error:
                sys.exit(f"A write failed: {result.content}")
            return time.perf_counter() - began

        await write()
        yield write


async def measure(endpoint, seconds):
    """The figures, and how many writes were made for them."""
    async with writer(endpoint) as write:
        warm_up, latencies = [await write() for _ in range(30)], []
        while sum(latencies) < seconds:
            latencies.append(await write())
    ready, spans, counts = asyncio.Barrier(CONNECTIONS), [], []

    async def keep_writing():
        async with writer(endpoint) as write:
            await ready.wait()
            began, count = time.perf_counter(), 0
            while time.perf_counter() < began + seconds:
                count += bool(await write())
            spans.extend([began, time.perf_counter()])
            counts.append(count)
            await ready.wait()

    await asyncio.gather(*(keep_writing() for _ in range(CONNECTIONS)))
    figures = {ALONE: statistics.median(latencies) * 1000, AT_ONCE: sum(counts) / (max(spans) - min(spans))}
    return figures, 1 + len(warm_up) + len(latencies) + CONNECTIONS + sum(counts)


async def contest(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        folder, port = Path(scratch), free_port()
        async with running([sys.executable, back_end.__file__, port], folder, port):
            async with CONTESTANTS[name][1](f"http://127.0.0.1:{port}/mcp", folder) as endpoint:
                figures, made = await measure(endpoint, seconds)
            counted = httpx.post(f"http://127.0.0.1:{port}/writes").json()
    if counted != {"writes": made, "records": made}:
        sys.exit(f"{made} writes were made, and the server counted {counted}.")
    return figures


def report(samples):
    print(f"| Median (least to most) | {ALONE} | {AT_ONCE} |\n|---|--:|--:|")
    for name, figures in samples.items():
        print(f"| {CONTESTANTS[name][0]} | {cell(figures[ALONE])} | {cell(figures[AT_ONCE])} |")
    medians = {
        name: {k: statistics.median(v) for k, v in figures.items()} for name, figures in samples.items()
    }
    rivals = [figures for name, figures in medians.items() if name.startswith("contextforge")]
    for name, ours in medians.items():
        if rivals and name.startswith("counterfoil"):
            latency = ours[ALONE] / min(rival[ALONE] for rival in rivals)
            calls = ours[AT_ONCE] / max(rival[AT_ONCE] for rival in rivals)
            print(f"\n{CONTESTANTS[name][0]}, against ContextForge at its best:")
            print(f"  {latency:.2f} of the latency; target 0.5 {'met' if latency <= 0.5 else 'MISSED'}")
            print(f"  {calls:.2f}x the calls; target 2x {'met' if calls >= 2 else 'MISSED'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    options = parser.parse_args()
    names, samples = options.only, {name: defaultdict(list) for name in options.only}
    for number in range(options.rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            print(f"Round {number + 1} of {options.rounds}: {CONTESTANTS[name][0]}", file=sys.stderr)
            for figure, value in asyncio.run(contest(name, options.seconds)).items():
                samples[name][figure].append(value)
    report(samples)


main()
