"""The soak's back end with a statement, other customers, and payments that land later than promised."""

import asyncio
import secrets
import time

from benchmarks.chaos.backend import Dropped, FaultyBackend

LATE = "late"  # a reference that ends so is paid twice
PAGE = 50


class Bank(FaultyBackend):
    def __init__(self, seed):
        super().__init__(seed, {})
        self.entries = []
        self.stragglers = []  # requests that are lost for now

    async def pay(self, request):
        if request["ref"].endswith(LATE) and self.requests[request["ref"]] == 1:
            self.stragglers.append(request)
            raise Dropped
        return await super().pay(request)

    async def commit(self, request):
        self._book(request["key"], request["ref"])
        self._book(secrets.token_hex(16), request["ref"])  # a stranger's, with a key that looks like ours
        return await super().commit(request)

    def _book(self, key, ref):
        self.entries.append({"id": f"tx-{len(self.entries)}", "at": time.time(), "key": key, "ref": ref})

    async def land_stragglers(self):
        await asyncio.gather(*map(self.commit, self.stragglers))
        self.stragglers.clear()

    async def statement(self, request):
        """Every seventh request is dropped, and each page repeats the last entry of the one before."""
        self.faults["statement pages"] += 1
        if self.faults["statement pages"] % 7 == 0:
            raise Dropped
        found = [entry for entry in self.entries if request["start"] <= entry["at"] < request["end"]]
        start = request["cursor"]
        more = len(found) > start + PAGE
        return {"entries": found[start : start + PAGE], "cursor": start + PAGE - 1 if more else None}
