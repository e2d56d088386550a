"""The gateways that these tests call. The bank behind them is scripted, and payments are counted there."""

from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel

from counterfoil import App, Approval, Gateway, Pending, ToolError, tool
from tests.support.bank import Bank, Payment

LARGE = 5000  # cents, which need approval


class Quote(BaseModel):
    amount: Decimal
    at: datetime


class Rate(BaseModel):
    quotes: list[Quote]


def build(bank):
    pay = bank.pay_tool("reconcile", approval=Approval(above=1000))
    wire = bank.pay_tool(name="wire")  # nothing can look it up
    sweep = bank.pay_tool(name="sweep", roles=["treasurer"])
    refund = bank.pay_tool(name="refund")

    @refund.preview
    async def would_refund(args, ctx):
        return {"would_pay": args.cents}

    @tool(side_effect="read")
    async def rate(amount: Decimal, shape: str = "declared") -> Rate:
        """Quotes an amount."""
        if shape == "none":
            raise ToolError("not_found", "There is no such rate.", next_action="Ask the treasury.")
        if shape == "long":
            return "x" * 100_000
        return Rate(quotes=[Quote(amount=amount, at=datetime(2026, 1, 2))]) if shape == "declared" else [1]

    @tool(side_effect="financial", approval="never", amount="cents")
    async def ach(args: Payment, ctx) -> Quote | Pending:
        """Pays someone in a day or two."""
        bank.apply(args, ctx)
        return Pending(f"ref-{args.to}")

    tools = [ach, pay, wire, sweep, refund, rate, bank.balance_tool()]
    payments = Gateway("payments", tools=tools, instructions="Pays suppliers.", roles=["clerk", "delegate"])
    return App(gateways=[payments, Gateway("payroll", tools=[pay])])


app = build(Bank())  # for `counterfoil serve`, which runs no tool
