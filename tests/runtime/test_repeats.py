from uuid import uuid4

import pytest
from pydantic import Field

from counterfoil import ToolError
from counterfoil.testing import call
from tests.support.bank import BO, Bank, Payment, app_of, outcomes, pay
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


@pytest.mark.parametrize("options", [{"repeatable": True}, {"retry": "idempotent"}])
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
