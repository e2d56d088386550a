"""A user's app, written for 0.1.0. It made the fixtures, and today's code serves it unchanged.

The model and the bank are scripted. A run's task is its script, and tests count effects in the bank's books.
"""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from counterfoil import Agent, App, Approval, NotApplied, Principal, ask_user, load_tools, tool, wait
from counterfoil.testing import ScriptedModel, call, task_of

FIXTURES = Path(__file__).with_name("0.1.0")
SECRET = "the secret of the released fixtures"
TASK_QUEUE = "released"

ANA = Principal("ana", roles=["clerk"])
BO, CY = Principal("bo", roles=["approver"]), Principal("cy", roles=["approver"])
SRE = Principal("sre", roles=["operator"])
JO = Principal("jo", roles=["clerk", "junior"])
NORA = Principal("nora", roles=["clerk"], tenant="north")
SAM = Principal("sam", roles=["clerk"], tenant="south")

_CENTURY = timedelta(days=36_500)
_TWO_APPROVERS = Approval(above=1_000, quorum=2, expires=_CENTURY)


class Payment(BaseModel):
    invoice: str
    to: str
    amount: Decimal


class Points(BaseModel):
    invoice: str
    amount: float


class Bank:
    """Its books hold every payment that it made. Only `pay_keyed` asks it to honour a key."""

    def __init__(self, books=()):
        self.books = list(books)

    async def pay(self, args, ctx, *, keyed=False):
        if not (keyed and self.find(ctx)):
            self.books.append(
                {"invoice": args.invoice, "amount": str(args.amount), "key": ctx.idempotency_key}
            )
        return self.find(ctx)

    def find(self, ctx):
        return next((entry for entry in self.books if entry["key"] == ctx.idempotency_key), None)

    def paid(self, invoice):
        return [Decimal(entry["amount"]) for entry in self.books if entry["invoice"] == invoice]


def script(*turns):
    """A task that lists the model's turns. Each is one step, or a list of them."""
    return json.dumps([turn if isinstance(turn, list) else [turn] for turn in turns])


def step(name, **args):
    return {"tool": name, "args": args}


def payment(invoice, amount="10", *, tool="pay", to=None, **more):
    return step(tool, invoice=invoice, to=to or f"Payee of {invoice}", amount=amount, **more)


def follow_script(prompt):
    turns = json.loads(task_of(prompt))
    if prompt.turn > len(turns):
        return "Done."
    return [call(each["tool"], **each["args"]) for each in turns[prompt.turn - 1]]


def _payment_tool(bank, name, retry="never", **options):
    usual = {"amount": "amount", "party": "to", "unique_by": "invoice", "approval": _TWO_APPROVERS}

    @tool(name=name, side_effect="financial", retry=retry, **usual, **options)
    async def pay(args: Payment, ctx):
        """Pays an invoice."""
        return await bank.pay(args, ctx, keyed=retry == "idempotent_with_key")

    return pay


def _tools(bank):
    pay, previewed = _payment_tool(bank, "pay"), _payment_tool(bank, "pay_previewed")
    checked = _payment_tool(bank, "pay_checked", "reconcile", late_window=timedelta(hours=1))
    keyed = _payment_tool(bank, "pay_keyed", "idempotent_with_key", key_lifetime=_CENTURY, max_concurrency=1)

    @pay.undo
    async def take_back(args, ctx):
        return await bank.pay(args.model_copy(update={"amount": -Decimal(ctx.result["amount"])}), ctx)

    @previewed.preview
    async def preview(args, ctx):
        return {"would_pay": args.to}

    @checked.reconcile
    async def look_up(args, ctx):
        return bank.find(ctx) or NotApplied()

    @tool(side_effect="write", approval="never", amount="amount")
    async def award(args: Points, ctx):
        """Awards loyalty points."""
        return await bank.pay(args, ctx)

    return [pay, previewed, checked, keyed, _payment_tool(bank, "pay_held"), award]


def app_on(bank, respond=follow_script):
    """The imported tools find their service in SHOP_URL."""
    model, tools = ScriptedModel.from_function(respond), _tools(bank)
    payer = Agent("payer", model=model, tools=tools, description="Pays what it is told to.")
    imported = load_tools(FIXTURES / "shop.yaml")
    clerk = Agent("clerk", model=model, tools=[*tools, *imported, ask_user, wait, payer])
    return App(agents=[clerk], policies="policies")
