"""Functions that were not written for us. Annotations here are text, as in much existing code."""

from __future__ import annotations

import sqlite3
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, Field, create_model

from counterfoil import Agent, App, NotApplied, Sensitive, ToolContext, tool
from counterfoil.core.errors import ContractError
from counterfoil.testing import ScriptedModel, Stack, call
from counterfoil.tools.arguments import InvalidArguments
from tests.imports.kit import context

if TYPE_CHECKING:
    from decimal import Decimal


class Address(BaseModel):
    city: str


def run(declared, **given):
    return declared(declared.arguments.thaw(declared.arguments.freeze(given), given), context())


def test_plain_parameters_are_the_arguments_and_arrive_with_their_types():
    @tool(side_effect="write")
    def ship(
        to: Address, on: date, pin: Annotated[str, Sensitive] = "", boxes: int = Field(1, ge=1)
    ) -> Decimal:
        """Ships."""
        return to, on, boxes

    assert run(ship, to={"city": "Oslo"}, on="2030-01-02") == (Address(city="Oslo"), date(2030, 1, 2), 1)
    assert (ship.spec.schema["required"], ship.sensitive) == (["to", "on"], {"pin"})
    with pytest.raises(InvalidArguments, match="boxes"):
        run(ship, to={"city": "Oslo"}, on="2030-01-02", boxes=0)


def test_the_model_can_give_neither_the_context_nor_what_a_partial_has_bound():
    def pay(db: sqlite3.Connection, who: ToolContext, cents: int, account: str = "any"):
        """Pays."""
        return db, who.principal.id, cents, account

    declared = tool(side_effect="financial")(partial(pay, "db", account="ours"))
    assert (declared.name, declared.description) == ("pay", "Pays.")
    assert run(declared, cents=5) == ("db", "ana", 5, "ours")
    for name in ("account", "who", "db"):
        with pytest.raises(InvalidArguments, match="not an argument"):
            run(declared, cents=5, **{name: "theirs"})


def test_a_model_beside_other_parameters_is_one_argument_of_several():
    def ship(to: Address, ctx, express: bool = False):
        """Ships."""
        return to.city, express

    assert run(tool(side_effect="write")(ship), to={"city": "Oslo"}, express=True) == ("Oslo", True)


def test_tools_made_in_a_loop_each_keep_their_own_model():
    def echo(args, ctx):
        return dict(args)

    made = [
        tool(side_effect="read", name=key, description="Echoes.", arguments=create_model(key, **{key: int}))(
            echo
        )
        for key in "ab"
    ]
    assert [run(made[0], a=1), run(made[1], b=2)] == [{"a": 1}, {"b": 2}]


def untyped(cents): ...
def starred(**fields: int): ...
def connected(db: sqlite3.Connection): ...
def no_context(args: Address): ...
def no_model(args: dict, ctx): ...


@pytest.mark.parametrize(
    ("function", "fix"),
    [
        (untyped, "annotate `cents` with its type"),
        (starred, "`fields` cannot be given by name"),
        (connected, "ctx.deps"),
        (no_context, r"\(args, ctx\)"),
        (no_model, "pydantic model"),
    ],
)
def test_a_function_that_a_model_could_not_call_is_refused_with_the_fix(function, fix):
    with pytest.raises(ContractError, match=fix):
        tool(side_effect="read", description="Does.")(function)


async def test_a_plain_function_passes_the_gate_and_its_hooks_get_its_arguments(temporal_address):
    paid = []

    @tool(side_effect="write", amount="cents")
    async def pay(cents: int, ctx):
        """Pays."""
        paid.append((ctx.idempotency_key, cents))

    @pay.reconcile
    def find(args, ctx):
        return {"found": True} if (ctx.idempotency_key, args.cents) in paid else NotApplied()

    app = App(agents=[Agent("clerk", model=ScriptedModel(call("pay", cents=5), "Done."), tools=[pay])])
    async with Stack(app, temporal_address=temporal_address) as stack:
        stack.lose_reply("pay")
        [made] = (await (await stack.start()).result()).calls
    assert (made.result, paid) == ({"found": True}, [(made.key, 5)])
