"""What tracing sources costs in one long run, in which every second call is a payment to a grounded account.

python -m benchmarks.sources [CALLS]

Each payment follows the read of its vendor, whose record holds 40 words from an outsider. The time is the CPU
of reading the ledger, indexing and matching. It is given for each call that is traced, which is each payment.
"""

import asyncio
import sys
import time
from contextlib import contextmanager
from statistics import fmean

from benchmarks.gauges import report
from counterfoil import Agent, App, tool
from counterfoil.gate.sightings import SightingsCache
from counterfoil.testing import ScriptedModel, Stack, call

PAYMENTS_A_TURN = 10


class TimedCache(SightingsCache):
    def __init__(self) -> None:
        super().__init__()
        self.milliseconds: list[float] = []

    @contextmanager
    def of(self, tx):
        began = time.thread_time()
        with super().of(tx) as seen:
            yield seen
        self.milliseconds.append((time.thread_time() - began) * 1000)


def account(number: int) -> str:
    return f"DE89{number * 982_451_653**2 % 10**18:018}"


async def main(calls: int) -> None:
    payments, paid = calls // 2, []

    @tool(side_effect="read", untrusted=["note"])
    async def vendor_get(number: int):
        """Reads a vendor."""
        note = " ".join(f"word{(number + step) % 5000}" for step in range(0, 400, 10))
        return {"name": f"Vendor {number} Ltd", "iban": account(number), "note": note}

    @tool(side_effect="write", grounded="iban")
    async def pay(iban: str, cents: int, memo: str):
        """Pays."""
        paid.append(iban)
        return {"id": f"pay_{len(paid)}", "iban": iban}

    def respond(prompt):
        done, paying = divmod(prompt.turn - 1, 2)
        numbers = range(1, payments + 1)[done * PAYMENTS_A_TURN :][:PAYMENTS_A_TURN]
        if paying:
            return [call("pay", iban=account(n), cents=n * 7, memo=f"Invoice {n}") for n in numbers]
        return [call("vendor_get", number=n) for n in numbers] or "Done."

    model = ScriptedModel.from_function(respond, context_window=32_000)
    async with Stack(App(agents=[Agent("payer", model=model, tools=[vendor_get, pay])])) as stack:
        cache = stack.worker.runtime.sightings = TimedCache()
        run = await stack.start()
        while (status := await stack.client.status(run.id)) == "running":
            await asyncio.sleep(1)

    tenth = max(len(cache.milliseconds) // 10, 1)
    first, last = fmean(cache.milliseconds[:tenth]), fmean(cache.milliseconds[-tenth:])
    report(
        ("Run", f"{status}: {len(paid):,} payments", "none needs a person", len(paid) == payments),
        ("A payment, first tenth", f"{first:.2f} ms", "under 1 ms", first < 1),
        ("A payment, last tenth", f"{last:.2f} ms", "under 1 ms", last < 1),
    )


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
