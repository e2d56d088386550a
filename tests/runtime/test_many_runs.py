from counterfoil import Client
from counterfoil.testing import Stack
from tests.support.bank import SRE, Bank, app_of, pay


async def test_a_release_wakes_more_runs_than_its_client_signals(database_url):
    bank = Bank()
    async with (
        Stack(app_of([bank.pay_tool(repeatable=True)], pay()), database_url=database_url) as stack,
        await Client.open(stack.settings) as operator,
    ):
        await operator.hold("all", by=SRE, reason="An incident.")
        runs = [await stack.start() for _ in range(10)]
        assert {(await run.wait()).status for run in runs} == {"waiting"}
        await operator.release("all", by=SRE)
        assert {(await run.result()).status for run in runs} == {"completed"}
    assert len(bank.payments) == 10
