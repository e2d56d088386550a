"""A stand-in, to prove a deployment before your own app replaces it. It needs no key and moves no money."""

from pydantic import BaseModel, Field

from counterfoil import Agent, App, ToolContext, tool
from counterfoil.testing import ScriptedModel, call


class Payment(BaseModel):
    amount_cents: int = Field(ge=1, description="How much to pretend to pay.")


@tool(side_effect="financial", amount="amount_cents")
async def pretend_to_pay(args: Payment, ctx: ToolContext) -> dict[str, str]:
    """Does nothing, once someone with the role `approver` has agreed."""
    return {"receipt": ctx.idempotency_key}


script = ScriptedModel(call("pretend_to_pay", amount_cents=100), "The deployment works.")
app = App(agents=[Agent("smoke-test", model=script, tools=[pretend_to_pay])], policies="policies")
