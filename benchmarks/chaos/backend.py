"""A scripted payment service on loopback. It keeps its own books, which no worker's death can touch."""

import asyncio
import json
from collections import Counter
from contextlib import suppress


class Dropped(Exception):
    """Close the connection without a reply."""


class Backend:
    """One JSON line in, one out. Subclasses add faults by overriding `load`, `pay` and `find`."""

    def __init__(self):
        self.books = Counter()  # payments made, by reference
        self.requests = Counter()  # payments asked for
        self._keys = set()
        self._serving = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def load(self, request):
        return {"ref": request["ref"]}

    async def pay(self, request):
        """Only a keyed tool has its key honoured, and only an idempotent one may repeat its reference."""
        seen = {
            "idempotent": request["ref"] in self.books,
            "idempotent_with_key": request["key"] in self._keys,
        }
        if not seen.get(request["retry"]):
            self.books[request["ref"]] += 1
        self._keys.add(request["key"])
        return {"paid": request["ref"]}

    async def find(self, request):
        return {"paid": request["ref"]} if request["key"] in self._keys else {}

    async def _serve(self, reader, writer):
        self._serving.add(task := asyncio.current_task())
        with suppress(Dropped, ConnectionError, asyncio.CancelledError):
            if line := await reader.readline():
                request = json.loads(line)
                self.requests[request["ref"]] += request["op"] == "pay"
                writer.write(json.dumps(await getattr(self, request["op"])(request)).encode() + b"\n")
        writer.close()
        self._serving.discard(task)
