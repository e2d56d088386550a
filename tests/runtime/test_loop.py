import asyncio
import threading

import pytest

from counterfoil import Agent, App, Budget, Principal, Refused, tool
from counterfoil.core.conversation import ModelRefused, ModelUnavailable, Proposal, Reply
from counterfoil.testing import ScriptedModel, Stack, call, last_results
from tests.support.bank import ANA, SRE, Bank, Payment, app_of, outcomes, pay, until


async def test_a_run_reads_writes_and_ends_with_the_models_words(database_url):
    bank = Bank()
    app = app_of([bank.pay_tool(), bank.balance_tool()], pay(cents=7), call("balance"), lambda p: str(last_results(p)))
    async with Stack(app, database_url=database_url) as stack:
        view = await (await stack.start(by=ANA)).result()
    assert view.status == "completed"
    assert view.output == "[{'status': 'succeeded', 'result': {'cents': 7}}]"
    assert [c.args for c in view.calls] == [{"to": "acme", "cents": 7}, {"to": "acme", "cents": 100}]
    assert len(bank.payments) == 1
    assert bank.requests[0].principal == ANA
