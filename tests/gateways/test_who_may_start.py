"""`Agent(roles=)`. The model and the bank are scripted."""

from dataclasses import replace

import pytest

from counterfoil import Agent, App
from counterfoil.client import batches
from counterfoil.core.errors import ContractError, Forbidden
from counterfoil.testing import ScriptedModel, Stack, call
from tests.support.bank import ANA, BO, Bank, outcomes, pay


async def test_an_agent_is_refused_to_those_without_its_role_by_every_way_in():
    bank = Bank()
    script = ScriptedModel(pay(), "Paid.")
    payer = Agent("payer", model=script, tools=[bank.pay_tool()], roles=["clerk"], description="Pays.")
    front = Agent("front", model=ScriptedModel(call("payer", task="Pay."), "Done."), tools=[payer])
    async with Stack(App(agents=[replace(payer, roles=())])) as stack:
        client = stack.client
        await stack.stop_worker()
        queued = await client.start("payer", "Pay.", by=BO)
        await stack.start_worker(App(agents=[payer, front]))
        ended = await queued.result()
        assert (ended.status, ended.code) == ("failed", "not_authorized")
        for refused in (
            client.start("payer", "Pay.", by=BO),
            client.create_schedule("nightly", "payer", "Pay.", cron="0 3 * * *", time_zone="UTC", by=BO),
            batches.check_requester(client, "payer", BO, None),
        ):
            with pytest.raises(Forbidden, match="for the role clerk"):
                await refused
        delegated = await (await client.start("front", "Pay.", by=BO)).result()
        assert (outcomes(delegated), bank.requests) == ([("rejected", "not_authorized")], [])
        await (await client.start("payer", "Pay.", by=ANA)).result()
    assert len(bank.payments) == 1


def test_roles_given_as_one_word_are_refused():
    with pytest.raises(ContractError, match="roles is a list"):
        Agent("payer", model=ScriptedModel(), roles="clerk")
