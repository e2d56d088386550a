"""A small catalog, and inputs as the gate builds them."""

import asyncio
from decimal import Decimal
from textwrap import dedent
from typing import Literal

from pydantic import BaseModel

from counterfoil.core.contract import Approval
from counterfoil.core.values import plain
from counterfoil.policies.input import WINDOW_SECONDS
from counterfoil.tools.tool import tool


class Line(BaseModel):
    sku: str
    quantity: int


class Refund(BaseModel):
    order_id: str
    amount_cents: int
    tip_cents: int | None = None
    rate: Decimal = Decimal(1)
    speed: Literal["slow", "fast"] = "slow"
    priority: Literal[1, 2, 3] = 1
    lines: list[Line] = []
    labels: dict[str, str] = {}


class Order(BaseModel):
    customer: str
    total: Decimal


class Search(BaseModel):
    query: str


@tool(
    side_effect="financial",
    amount="amount_cents",
    retry="idempotent_with_key",
    approval=Approval(above=5000, role="supervisor"),
)
def order_refund(args: Refund, ctx):
    """Refunds an order."""


@order_refund.resource
def load_order(args, ctx) -> Order:
    return Order(customer="ana", total=Decimal(9000))


@tool(side_effect="read")
def order_search(args: Search, ctx):
    """Finds orders."""


TOOLS = [order_refund, order_search]
DENY = 'deny contains {"code": "x", "message": "y"} if'


def person(id, **fields):
    return {"id": id, "roles": [], "via": "oidc", "tenant": None, "attributes": {}} | fields


def call(amount=100, *, tool=order_refund, windows=WINDOW_SECONDS, **fields):
    nothing = {window: {"calls": 0, "amount": 0} for window in windows}
    facts = {"id": "r/1/0", "attempt": 1, "dry_run": False, "repeats": None, "undoes": None}
    return plain(
        {
            "tool": tool.contract.facts,
            "args": {"order_id": "ord_1", "amount_cents": amount},
            "amount": amount,
            "party": None,
            "resource": {"customer": "ana", "total": 9000},
            "principal": person("ana"),
            "run": {"id": "r", "agent": "refunds", "turn": 1, "earlier": []},
            "call": facts | {"approval_requested": False, "edited_by": []},
            "sources": {},
            "writes": {},
            "latest": {},
            "usage": {"tool": nothing, "principal": nothing},
            "approvals": [],
            "now": 1_800_000_000 * 10**9,
        }
        | fields
    )


def write_rules(folder, text, name="rules.rego"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"package rules\n{dedent(text)}\n")
    return folder


async def until(condition):
    async with asyncio.timeout(60):
        while not (await met if asyncio.iscoroutine(met := condition()) else met):
            await asyncio.sleep(0.02)


async def verdicts(policy, *inputs):
    return [(await policy.decide(input)).verdict for input in inputs]
