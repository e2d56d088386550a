"""Exactly one payment, with clients that we did not write. `make mcp-clients` runs this."""

import asyncio
import sys

import pytest

from counterfoil.web.mcp.caller import Caller
from tests.mcp.one_payment import OnePayment, outcome
from tests.mcp.outside import clients
from tests.mcp.payments import LARGE
from tests.support.bank import BO, until


class WithoutTasks(OnePayment):
    @pytest.fixture(autouse=True)
    def as_if_fastmcp_tasks_were_not_installed(self, monkeypatch):
        """Pydantic AI imports it if it can, and from then on each FastMCP client declares the extension."""
        monkeypatch.setitem(sys.modules, "fastmcp_tasks", None)

    async def test_a_parked_call_is_passed_on_as_not_done_with_its_link(self, desk, clerk):
        answer = await outcome(self.send, desk.url, clerk.token, clerk.payment(LARGE), 60)
        assert answer["status"] == "awaiting_approval", answer
        assert (await clerk.item()).id in answer["link"] and clerk.paid == []


class TestPythonWithAHandshake(WithoutTasks):
    send = staticmethod(clients.python_with_a_handshake)


class TestTypeScript1(WithoutTasks):
    send = staticmethod(clients.typescript_1)


class TestTypeScript2(WithoutTasks):
    send = staticmethod(clients.typescript_2)


class TestPydanticAi(WithoutTasks):
    send, impatience = staticmethod(clients.pydantic_ai_agent), 5


class TestOpenAiAgents(WithoutTasks):
    send, impatience = staticmethod(clients.openai_agent), 5


class TestLangGraph(WithoutTasks):
    send, impatience = staticmethod(clients.langgraph_agent), 5


class TestFastMcpTasks:
    """It comes last, as the import cannot be undone."""

    @pytest.fixture
    async def client(self, desk, clerk):
        import fastmcp_tasks  # noqa: F401
        from fastmcp import Client

        async with Client(desk.url, auth=clerk.token) as client:
            yield client

    async def start(self, client, clerk):
        from fastmcp_tasks import call_tool_task

        return await call_tool_task(client, "pay", clerk.payment(LARGE), raise_on_error=False)

    async def test_a_task_and_a_plain_call_that_joins_it_both_end_with_the_one_payment(self, client, clerk):
        task, item = await self.start(client, clerk), await clerk.item()
        joined = asyncio.create_task(client.call_tool("pay", clerk.payment(LARGE)))
        status = await task.status()
        assert (status.status, item.id in status.status_message, clerk.paid) == ("working", True, [])
        await clerk.decide("approve", BO)
        for result in (await task.result(), await joined):
            assert (result.is_error, result.structured_content["status"]) == (False, "succeeded")
        assert clerk.paid == [LARGE]

    async def test_a_rejected_task_is_an_error(self, client, clerk):
        task = await self.start(client, clerk)
        await clerk.decide("reject", BO, reason="No.")
        result = await task.result()
        assert (result.is_error, "approval_rejected" in result.content[0].text, clerk.paid) == (
            True,
            True,
            [],
        )

    async def test_a_cancelled_task_is_withdrawn(self, client, clerk):
        task, _ = await self.start(client, clerk), await clerk.item()
        await task.cancel()
        assert (await task.wait()).status == "cancelled"
        assert (await task.result()).is_error
        assert (await clerk.items(), clerk.paid) == ([], [])

    async def test_pydantic_ai_then_waits_for_the_approval_through_a_task(
        self, client, desk, clerk, monkeypatch
    ):
        followed, find = [], Caller.find
        monkeypatch.setattr(Caller, "find", lambda caller, id: followed.append(id) or find(caller, id))
        job = desk.url, clerk.token, clerk.payment(LARGE), 60
        running = asyncio.create_task(outcome(clients.pydantic_ai_agent, *job))
        await until(lambda: followed)
        await clerk.decide("approve", BO)
        assert ((await running)["status"], clerk.paid) == ("succeeded", [LARGE])
