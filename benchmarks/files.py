"""A worker's memory over one run that reads a hundred 5 MB PDFs: python -m benchmarks.files [COUNT]

A tool returns each file, it is sent to a provider, and the model passes it to a second tool. The provider is
a scripted server in another process, which speaks Anthropic's format.
"""

import asyncio
import json
import multiprocessing
import os
import random
import sys

from benchmarks.gauges import MIB, history_sizes, peak_memory, report, stored_bytes
from counterfoil import Agent, App, File, tool
from counterfoil.core.files import ids_in
from counterfoil.testing import Stack
from tests.support.documents import invoice
from tests.support.model_server import MODELS, ModelServer, Says, environment

SIZE = 5_000_000
peaks = []  # after each file has been all the way round


@tool(side_effect="read")
async def invoice_get(number: int) -> File:
    """Fetches an invoice."""
    return invoice(number, padding=random.Random(number).randbytes(SIZE))


@tool(side_effect="write")
async def invoice_archive(document: File) -> int:
    """Archives an invoice."""
    assert document.size > SIZE
    peaks.append(peak_memory())
    return document.size


def provide(count, address):
    turns = iter(range(2 * count + 1))

    def respond(body):
        server.requests.clear()
        number, archiving = divmod(turn := next(turns), 2)
        if number == count:
            return Says("Done.")
        if not archiving:
            return Says(calls=[(f"call_{turn}", "invoice_get", json.dumps({"number": number}))])
        result = json.dumps(body["messages"][-1])
        assert len(result) > SIZE, "The file itself must have been sent."
        return Says(calls=[(f"call_{turn}", "invoice_archive", json.dumps({"document": ids_in(result)[0]}))])

    server = ModelServer(respond)
    address.put(server.url)
    server.serve_forever()


async def measure(count):
    agent = Agent("archivist", model=MODELS["anthropic"], tools=[invoice_get, invoice_archive])
    async with Stack(App(agents=[agent])) as stack:
        before = peak_memory()
        view = await (await stack.start()).wait()
        assert (view.status, len(view.files), len(peaks)) == ("completed", count, count), view.summary
        history, stored = sum(await history_sizes(stack, view.id)), stored_bytes(stack) / (count * SIZE)
    early = max(count // 5, 1)
    grown = (peaks[-1] - peaks[early - 1]) / MIB
    report(
        ("Peak memory before the run", f"{before / MIB:.0f} MiB", "", None),
        (f"After {early} files", f"{peaks[early - 1] / MIB:.0f} MiB", "", None),
        (f"After {count} files", f"{peaks[-1] / MIB:.0f} MiB ({grown:+.0f})", "under +50 MiB", grown < 50),
        ("Database, by files' size", f"{stored:.2f} times", "under 1.1", stored < 1.1),
        ("Temporal's history", f"{history / MIB:.2f} MiB", "", None),
    )


if __name__ == "__main__":
    count, address = int(sys.argv[1]) if sys.argv[1:] else 100, multiprocessing.Queue()
    multiprocessing.Process(target=provide, args=(count, address), daemon=True).start()
    os.environ |= environment(address.get())
    asyncio.run(measure(count))
