"""How an MCP server's errors are sorted. What ran is counted at the server."""

from typing import Annotated
from uuid import UUID

import anyio
import pytest
from mcp import MCPError, types
from mcp.server.mcpserver import MCPServer
from mcp.shared.message import ServerMessageMetadata
from pydantic import AfterValidator, TypeAdapter, ValidationError
from starlette.responses import Response

from counterfoil import Agent, App, load_tools, testing
from counterfoil.imports.importing import import_mcp
from tests.imports.kit import call, connected, edit, failure
from tests.imports.mcp_bank import Bank, result, serving

BOTH_ERAS = pytest.mark.parametrize("sessions", [False, True], ids=["stateless", "with sessions"])


def failed_validation():
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(int).validate_python("a receipt")
    return caught.value


def refusing(refused, status, **headers):
    return lambda method, _: Response(status_code=status, headers=headers) if method == refused else None


@BOTH_ERAS
async def test_only_an_error_that_comes_before_the_tool_rules_a_write_out(tmp_path, sessions):
    bank = Bank(sessions=sessions)
    async with bank.imported(tmp_path) as path:
        edit(path, pay={"errors": {"LOCKED": "precondition_failed"}})
        async with connected(path) as tools:
            for error, of_write, of_read in [
                (MCPError(-32602, "Invalid params", "to"), "invalid_arguments", "invalid_arguments"),
                (MCPError(-32601, "Method not found"), "business_rule_failed", "business_rule_failed"),
                (MCPError(-32603, "Internal error"), "uncertain", "dependency_unavailable"),
                (MCPError(-32600, "Invalid request"), "uncertain", "business_rule_failed"),
                (MCPError(-32602, "Invalid tools/call result: no text"), "uncertain", "business_rule_failed"),
                (failed_validation(), "uncertain", "business_rule_failed"),
                (MCPError(7, "No", {"code": "LOCKED"}), "precondition_failed", "business_rule_failed"),
            ]:
                bank.script = lambda args, error=error: error
                write, read = await failure(call(tools["pay"])), await failure(call(tools["balance"]))
                assert (write.code, read.code) == (of_write, of_read), error
                assert write.leaves_doubt == (of_write == "uncertain")


@BOTH_ERAS
async def test_an_http_status_is_sorted_and_keeps_its_retry_after(tmp_path, sessions):
    bank = Bank(sessions=sessions)
    async with bank.imported(tmp_path) as path, connected(path) as tools:
        for status, code in [
            (429, "rate_limited"),
            (401, "not_authorized"),
            (403, "not_authorized"),
            (413, "invalid_arguments"),
            (202, "uncertain"),
            (409, "uncertain"),
            (502, "uncertain"),
            (503, "uncertain"),
        ]:
            bank.before = refusing("tools/call", status, **{"Retry-After": "7"})
            error = await failure(call(tools["pay"]))
            assert (error.code, error.leaves_doubt, error.retry_after) == (code, code == "uncertain", 7)
        bank.before = refusing(None, 0)
        await call(tools["pay"], {"to": None})
    assert bank.ran == [{"to": None}]


async def test_a_refused_answer_to_the_servers_ping_does_not_rule_the_call_out(tmp_path):
    class Pinging(Bank):
        async def _call(self, ctx, params):
            self.ran.append(params.arguments)
            with anyio.move_on_after(0.3):
                ours = ServerMessageMetadata(related_request_id=ctx.request_id)
                await ctx.session.send_request(types.PingRequest(), types.EmptyResult, metadata=ours)
            raise MCPError(-32603, "Internal error")

    bank = Pinging(sessions=True)
    async with bank.imported(tmp_path) as path, connected(path) as tools:
        bank.before = refusing(None, 429)  # an answer has no method
        assert (await failure(call(tools["pay"]))).code == "uncertain"
    assert (None in bank.asked, len(bank.ran)) == (True, 1)


@pytest.mark.parametrize("refused", ["tools/list", "initialize"])
async def test_a_server_that_asks_for_a_pause_before_the_call_is_left_alone(tmp_path, refused):
    bank = Bank(sessions=True)
    async with bank.imported(tmp_path) as path:
        bank.before = refusing(refused, 429, **{"Retry-After": "50"})
        async with connected(path) as tools:
            error = await failure(call(tools["pay"]))
            assert (error.code, error.leaves_doubt, error.retry_after) == ("rate_limited", False, 50)
            asked = bank.asked.count(refused)
            assert await tools["pay"].source.hold("pay") is None
            assert (await failure(call(tools["balance"]))).code == "rate_limited"
    assert (bank.asked.count(refused), bank.ran) == (asked, [])


async def test_the_sdks_check_of_arguments_is_a_refusal_and_a_crash_is_not(tmp_path):
    server, paid = MCPServer("bank", log_level="CRITICAL"), []

    @server.tool()
    def pay(to: Annotated[str, AfterValidator(UUID)]) -> str:
        paid.append(to)
        raise failed_validation()

    async with serving(server.streamable_http_app()) as url:
        await import_mcp(path := tmp_path / "bank.yaml", url=f"{url}/mcp")
        async with connected(path) as tools:
            assert (await failure(call(tools["pay"], {"to": "nobody"}))).code == "invalid_arguments"
            assert paid == []
            assert (await failure(call(tools["pay"], {"to": "0" * 32}))).code == "uncertain"


async def test_a_write_outlasts_an_expired_session_and_a_429_and_runs_once(tmp_path, temporal_address):
    bank, sent = Bank(sessions=True), []

    def before(method, headers):
        if method == "tools/call":
            sent.append(headers["mcp-session-id"])
            if len(sent) == 1:
                headers["mcp-session-id"] = "0" * 32  # the server itself then answers 404
            if len(sent) == 2:
                return Response(status_code=429, headers={"Retry-After": "1"})
        return None

    def script(args):
        if not args:
            raise MCPError(-32602, "Invalid params")
        return result({"paid": args["to"]})

    bank.before, bank.script = before, script
    model = testing.ScriptedModel(
        testing.call("pay", to="a"), testing.call("pay"), testing.call("balance"), "Done."
    )
    async with bank.imported(tmp_path) as path:
        app = App(agents=[Agent("clerk", model=model, tools=load_tools(path))])
        async with testing.Stack(app, temporal_address=temporal_address) as stack:
            view = await (await stack.start()).result()
    assert [(each.state, each.code) for each in view.calls] == [
        ("succeeded", None),
        ("failed", "invalid_arguments"),
        ("failed", "invalid_arguments"),
    ]
    assert (bank.ran, len(sent)) == ([{"to": "a"}], 5)
    assert sent[0] != sent[1] == sent[2]
