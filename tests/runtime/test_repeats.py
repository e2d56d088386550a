from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from counterfoil import Approval, ToolError
from counterfoil.testing import call
from tests.support.bank import BO, CY, Bank, Payment, app_of, outcomes, pay
from tests.support.running import finished, next_item, parked


async def test_the_same_write_with_nothing_changed_gets_the_first_result():
    bank = Bank()
    tools = [bank.pay_tool(), bank.balance_tool()]
    view = await finished(app_of(tools, [pay(), pay()], call("balance"), pay(cents=100, to="acme")))
    assert len(bank.requests) == 1
    for repeat in view.calls[1], view.calls[3]:
        assert repeat.answer["idempotent_replay"] and repeat.result == view.calls[0].result


async def test_a_default_that_differs_each_time_does_not_hide_a_repeat():
    class Referenced(Payment):
        reference: str = Field(default_factory=lambda: uuid4().hex)

    bank = Bank()
    view = await finished(app_of([bank.pay_tool(arguments=Referenced)], pay(), pay()))
    assert [p["reference"] for p in bank.payments] == [view.calls[0].args["reference"]]


async def test_the_same_write_after_a_change_needs_an_approval_that_shows_the_first():
    bank = Bank()
    async with parked(app_of([bank.pay_tool()], pay(), pay(cents=2), pay())) as (client, run, item):
        assert (item.repeats, len(bank.payments)) == ((await client.show(run.id)).calls[0].id, 2)
        await client.approve(item.id, by=BO)
        await run.result()
    assert len({p["key"] for p in bank.payments}) == 3


@pytest.mark.parametrize("options", [{"repeatable": True}, {"retry": "idempotent", "side_effect": "write"}])
async def test_repeatable_and_idempotent_tools_just_run(options):
    bank = Bank()
    await finished(app_of([bank.pay_tool(**options)], pay(), pay(), pay(cents=2), pay()))
    assert len(bank.requests) == 4


async def test_a_final_failure_is_not_dispatched_again_until_something_changes():
    bank = Bank(ToolError("precondition_failed", "Top up first."))
    view = await finished(app_of([bank.pay_tool()], pay(), pay(), pay(), pay(cents=2), pay()))
    assert [c.code for c in view.calls] == ["precondition_failed"] * 3 + [None] * 2
    assert len(bank.requests) == 3


async def test_a_rejected_call_is_not_put_to_people_again_even_after_another_write():
    bank = Bank()
    tools = [bank.pay_tool(approval="always"), bank.pay_tool(name="tip")]
    async with parked(app_of(tools, pay(), call("tip"), pay())) as (client, run, item):
        await client.reject(item.id, by=BO, reason="Wrong payee.")
        view = await run.wait()
    assert outcomes(view) == [
        ("rejected", "approval_rejected"),
        "succeeded",
        ("rejected", "approval_rejected"),
    ]
    assert "Wrong payee." in view.calls[2].answer["message"]


@pytest.mark.parametrize("first", [pay(cents=1), pay(cents="1"), call("pya")])
async def test_writes_after_one_that_did_not_succeed_are_handed_back(first):
    bank = Bank(ToolError("not_found", "No."))
    turn = [first, pay(cents=2), call("balance"), pay(cents=3)]
    view = await finished(app_of([bank.pay_tool(), bank.balance_tool()], turn))
    assert [c.answer.get("reason") for c in view.calls[1:]] == ["not_executed", None, "not_executed"]
    assert view.calls[2].state == "succeeded" and not bank.payments


async def test_votes_for_a_write_that_was_handed_back_still_count():
    bank = Bank()
    app = app_of([bank.pay_tool(approval="always")], [pay(cents=1), pay(cents=2)], pay(cents=2), pay(cents=3))
    async with parked(app) as (client, run, first):
        [second] = [item for item in await client.inbox() if item.id != first.id]
        await client.approve(second.id, by=BO)
        await client.reject(first.id, by=BO, reason="Not this one.")
        assert (await next_item(run)).args["cents"] == 3
    assert [p["cents"] for p in bank.payments] == [2]


async def test_a_write_is_still_a_repeat_after_it_was_handed_back_many_times():
    bank = Bank()
    view = await finished(app_of([bank.pay_tool()], pay(), [call("pya"), *[pay()] * 25], pay()))
    assert len(bank.payments) == 1 and view.calls[-1].answer["idempotent_replay"]


async def test_carried_votes_that_an_edit_voided_do_not_come_back():
    bank, two = Bank(), pay(cents=2)
    app = app_of([bank.pay_tool(approval=Approval(quorum=2))], [pay(cents=1), two], two, two)
    async with parked(app) as (client, run, first):
        [second] = [item for item in await client.inbox() if item.id != first.id]
        await client.approve(second.id, by=BO)
        await client.reject(first.id, by=BO, reason="Not this one.")
        await client.approve((await next_item(run)).id, by=CY, edits={"cents": 3})
        await client.reject((await next_item(run)).id, by=BO, reason="Nor that.")
        assert (await next_item(run)).votes == []


async def test_a_made_up_default_inside_a_list_does_not_make_different_writes_alike():
    class Line(BaseModel):
        sku: str
        reference: str = Field(default_factory=lambda: uuid4().hex)

    class Order(Payment):
        lines: list[Line]

    bank, steps = Bank(), [pay(lines=[{"sku": sku}]) for sku in "ABB"]
    await finished(app_of([bank.pay_tool(arguments=Order)], *steps))
    assert [p["lines"][0]["sku"] for p in bank.payments] == ["A", "B"]


async def test_a_business_key_is_the_same_however_its_accents_are_encoded():
    bank = Bank()
    view = await finished(app_of([bank.pay_tool(unique_by="to")], pay(to="Zo\u00eb"), pay(to="Zoe\u0308")))
    assert (outcomes(view), len(bank.payments)) == (["succeeded", ("rejected", "duplicate")], 1)


async def test_votes_are_not_carried_to_another_preview():
    bank, account = Bank(), {"iban": "DE1"}
    payer, one, two = bank.pay_tool(approval="always"), *(pay(cents=n, dry_run=False) for n in (1, 2))
    payer.preview(lambda args, ctx: dict(account))
    async with parked(app_of([payer], [one, two], two)) as (client, run, first):
        [second] = [item for item in await client.inbox() if item.id != first.id]
        await client.approve(second.id, by=BO)
        account["iban"] = "XX9"
        await client.reject(first.id, by=BO, reason="Not this one.")
        assert ((await next_item(run)).votes, bank.requests) == ([], [])
