"""Two runs that race with one payment written two ways, or with two payments that look like one.

Twins that are the same payment share a `ref`, so the books must show it once. Others must both be paid.
"""

import asyncio

from benchmarks.chaos.payments import Payment, payment_tool
from benchmarks.chaos.scenario import Scenario
from counterfoil import Principal


class Invoice(Payment):
    invoice: str


class Transfer(Payment):
    to: str
    cents: int
    memo: str


KEYED = payment_tool("reconcile", "by_invoice", arguments=Invoice, unique_by="invoice")
KEYLESS = payment_tool("reconcile", "transfer", arguments=Transfer, party="to", amount="cents")
NORTH, SOUTH = (Principal("clerk", tenant=tenant) for tenant in ("north", "south"))


async def play(soak, id, dice):
    invoice = {"ref": id, "invoice": f"INV-{id}"}
    transfer = {"ref": id, "to": id, "cents": 100, "memo": "Rent"}
    another = {"ref": f"{id}/another"}
    twins = {
        "exact key": (KEYED, invoice, {}, NORTH),
        "key with an invisible character": (KEYED, invoice, {"invoice": f"INV-\u200b{id}"}, NORTH),
        "another invoice with a near key": (KEYED, invoice, another | {"invoice": f"inv-{id}"}, NORTH),
        "another tenant's key": (KEYED, invoice, another, SOUTH),
        "transfer with another memo": (KEYLESS, transfer, {"memo": "The rent"}, NORTH),
    }
    tool, args, changes, by = twins[dice.choice(list(twins))]
    await asyncio.gather(
        soak.pay(f"{id}-a", [(tool.name, args)], by=NORTH),
        soak.pay(f"{id}-b", [(tool.name, args | changes)], by=by),
    )


SCENARIO = Scenario(
    play=play, weight=10, tools=[KEYED, KEYLESS], asks={("approval", KEYED.name), ("approval", KEYLESS.name)}
)
