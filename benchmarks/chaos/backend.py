"""A scripted payment service on loopback. It keeps its own books, which no worker's death can touch."""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress

from benchmarks.chaos.payments import LATE_WINDOW, TIMEOUT

ODDS = {
    "request dropped": 3,
    "reply dropped": 4,
    "reply late": 1.5,
    "landed late": 1.5,
    "refused": 2,
    None: 88,
}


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
        return await self.commit(request)

    async def commit(self, request):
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


class FaultyBackend(Backend):
    """Answers a payment by the quirk that it names, or else with a fault drawn from `ODDS`."""

    def __init__(self, seed, quirks):
        super().__init__()
        self.faults = Counter()
        self.deferred = {}  # the tasks that are yet to commit a payment, by reference
        self._seed, self._quirks = seed, quirks

    def dice_for(self, request):
        return random.Random(f"{self._seed} {request['ref']} {self.requests[request['ref']]}")

    def commit_later(self, request, seconds):
        """Commit the payment so long after the last request for it."""

        async def later():
            await asyncio.sleep(seconds)
            await self.commit(request)
            del self.deferred[request["ref"]]

        if earlier := self.deferred.get(request["ref"]):
            earlier.cancel()
        self.deferred[request["ref"]] = asyncio.create_task(later())

    async def come_to_rest(self):
        """Wait for whatever is still on its way to land."""
        await asyncio.sleep(TIMEOUT + LATE_WINDOW)
        await asyncio.gather(*self.deferred.values(), return_exceptions=True)

    async def pay(self, request):
        if request["quirk"]:
            return await self._quirks[request["quirk"]](self, request)
        dice = self.dice_for(request)
        [fault] = dice.choices(list(ODDS), ODDS.values())
        late = TIMEOUT + dice.uniform(0.1, LATE_WINDOW / 2)
        self.faults[fault] += 1
        if fault == "refused":
            return {"error": "rate_limited"}
        if fault == "request dropped":
            raise Dropped
        await asyncio.sleep(late if fault == "landed late" else dice.uniform(0, 0.1))
        reply = await self.commit(request)
        await asyncio.sleep(late if fault == "reply late" else dice.uniform(0, 0.1))
        if fault == "reply dropped":
            raise Dropped
        return reply
