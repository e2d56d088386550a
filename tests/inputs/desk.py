"""A payables desk whose runs take an invoice. The model and the bank are scripted."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from counterfoil import Agent, App, Sensitive, tool
from counterfoil.testing import ScriptedModel, call

IBAN = "DE89370400440532013000"
INVOICE = {"invoice_no": "007", "amount": Decimal("1234.50"), "due": date(2027, 4, 3), "account": IBAN}

RULES = """package rules

deny contains {"code": "held", "message": "The payment must be for the invoice's amount."} if {
	input.tool.name == "invoice_pay"
	not input.amount == input.run.input.amount
}

deny contains {"code": "held", "message": "The desk is closed."} if input.run.labels.desk == "closed"

deny contains {"code": "held", "message": "No payments on Sunday."} if time.weekday(input.now) == "Sunday"
"""


class Invoice(BaseModel):
    invoice_no: str
    amount: Decimal = Field(gt=0, description="In euros.")
    due: date
    account: Annotated[str, Sensitive]
    currency: Literal["EUR", "USD"] = "EUR"

    @field_validator("account")
    @classmethod
    def _known_country(cls, account):
        if not account.startswith("DE"):
            raise ValueError(f"{account} is not German")
        return account


class Payment(BaseModel):
    to: str
    amount: Decimal


class Desk:
    """The clerk pays the amount that its task names. For the task `delegate`, its sub-agent pays 1234.5."""

    pays_to = IBAN

    def __init__(self, folder, *, rules=RULES, input=Invoice, options=None, **clerk):
        self.paid, self.undone, self.prompts = [], [], []
        (folder / "rules.rego").write_text(rules)
        terms = {"side_effect": "financial", "amount": "amount", "party": "to", "approval": "never"}

        @tool(**terms | (options or {}), repeatable=True)
        async def invoice_pay(args: Payment, ctx):
            """Pays an invoice."""
            self.paid.append((ctx.run_id, args.amount, ctx.input))
            return {"sent_to": args.to}

        @invoice_pay.undo
        async def recall(args, ctx):
            self.undone.append(ctx.input)

        model = ScriptedModel(self._first_turn, "Done.")
        payer = Agent("payer", model=model, description="Pays.", tools=[invoice_pay])
        self.app = App(
            agents=[
                Agent("clerk", model=model, input=input, tools=[invoice_pay, payer], **clerk),
                Agent("plain", model=model, tools=[invoice_pay]),
            ],
            policies=folder,
        )

    def _first_turn(self, prompt):
        self.prompts.append(prompt)
        task = prompt.said[0]
        if task == "delegate":
            return call("payer", task="1234.5")
        return (
            call("invoice_pay", to=self.pays_to, amount=Decimal(task))
            if task[0].isdigit()
            else "Nothing to do."
        )

    def payments(self, run):
        return [(amount, input) for run_id, amount, input in self.paid if run_id == run.id]

    def prompt(self, run):
        return next(prompt for prompt in self.prompts if prompt.run_id == run.id)
