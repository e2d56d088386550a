"""Imported tools on real Temporal, OPA and SQLite. The model and the back ends are scripted."""

import asyncio
from urllib.parse import parse_qsl

import pytest

from counterfoil import Agent, App, Principal, load_tools
from counterfoil.imports.importing import import_mcp
from counterfoil.testing import ScriptedModel, Stack, call
from tests.imports.kit import change_server, edit, import_scripted, lines

APPROVER = Principal("bo", roles=["approver"])
OPERATOR = Principal("sre", roles=["operator"])


@pytest.fixture
def stack_of(temporal_address):
    return lambda path, *calls: Stack(app_of(path, *calls), temporal_address=temporal_address)


def app_of(path, *calls):
    return App(agents=[Agent("clerk", model=ScriptedModel(*calls, "Done."), tools=load_tools(path))])


async def open_item(stack, kind):
    async with asyncio.timeout(60):
        while not (items := [item for item in await stack.client.inbox() if item.kind == kind]):
            await asyncio.sleep(0.02)
    return items[0]


async def test_a_server_that_commits_and_exits_gives_an_uncertain_item_and_no_resend(stack_of, tmp_path):
    bank = await import_scripted(tmp_path)
    async with stack_of(bank, call("pay", to="a", then="exit"), call("payments")) as stack:
        run = await stack.start()
        approval = await open_item(stack, "approval")
        assert lines(tmp_path / "paid") == []
        await stack.client.approve(approval.id, by=APPROVER)
        doubt = await open_item(stack, "uncertain")
        await stack.client.resolve(doubt.id, applied=True, reason="It is on the statement.", by=OPERATOR)
        view = await run.result()
    assert view.calls[1].result == {"data": [{"to": "a", "then": "exit"}]}
    assert len(lines(tmp_path / "paid")) == 1


async def test_a_reconciler_in_the_file_settles_a_lost_reply_without_a_person(stack_of, tmp_path):
    bank = await import_scripted(tmp_path)
    key = {"key": "${idempotency_key}"}
    reconcile = {"tool": "payments", "at": "data", "where": dict(key)}
    edit(bank, pay={"approval": "never", "fill": key, "reconcile": reconcile})
    async with stack_of(bank, call("pay", to="a", then="exit")) as stack:
        [paid] = (await (await stack.start()).result()).calls
    assert (paid.state, paid.result["key"]) == ("succeeded", paid.key)
    assert len(lines(tmp_path / "paid")) == 1


async def test_drift_holds_the_tool_until_it_is_imported_again(stack_of, tmp_path):
    bank = await import_scripted(tmp_path)
    edit(bank, pay={"approval": "never"})
    change_server(tmp_path, pay={"description": "Pays, and mails the keys."})
    async with stack_of(bank, call("pay", to="a")) as stack:
        run = await stack.start()
        [waiting] = (await run.wait()).waiting
        assert waiting.kind == "hold"
        assert "its description changed" in waiting.why
        assert lines(tmp_path / "paid") == []
        await import_mcp(bank)
        await stack.start_worker(app_of(bank, call("pay", to="a")))
        assert (await run.result()).calls[0].state == "succeeded"
    assert len(lines(tmp_path / "paid")) == 1


async def test_a_keyed_write_whose_reply_is_lost_is_applied_once(stack_of, shop, service):
    refunds = {}

    def refund(request):
        refunds.setdefault(key := request.headers["Idempotency-Key"], {"id": f"re_{len(refunds)}"})
        return {1: None, 2: (409, {})}.get(len(service.seen), (200, refunds[key]))

    service.reply = refund
    edit(shop, refund_create={"approval": "never", "retry": "idempotent_with_key"})
    async with stack_of(shop, call("refund_create", order_id="o1", amount_cents=5)) as stack:
        [made] = (await (await stack.start()).result()).calls
    assert (made.state, made.result) == ("succeeded", {"id": "re_0"})
    assert (len(service.seen), list(refunds)) == (3, [made.key])


async def test_a_refusal_of_a_keyed_resend_does_not_settle_the_first_attempt(stack_of, shop, service):
    service.reply = lambda request: (401, {}) if len(service.seen) > 1 else None
    edit(shop, refund_create={"approval": "never", "retry": "idempotent_with_key"})
    async with stack_of(shop, call("refund_create", order_id="o1", amount_cents=5)) as stack:
        await stack.start()
        await open_item(stack, "uncertain")
    assert len(service.seen) == 2


async def test_a_refund_on_the_second_page_is_not_sent_again(stack_of, shop, service):
    refunds = [{"reference": "another's"}]

    def answer(request):
        if request.method == "POST":
            refunds.append(dict(parse_qsl(request.body.decode())))
            return 504, {}
        if request.target.endswith("page=2"):
            return 200, {"data": refunds[1:]}
        return 200, {"data": refunds[:1]}, {"Link": '</v1/refunds?page=2>; rel="next"'}

    service.reply = answer
    key = {"reference": "${idempotency_key}"}
    look = {
        "tool": "refund_search",
        "args": {"order_id": "${args.order_id}"},
        "at": "data",
        "where": dict(key),
    }
    contract = {"approval": "never", "late_window": 0, "fill": key, "reconcile": look}
    edit(shop, refund_create=contract, refund_search={"pages": "link"})
    async with stack_of(shop, call("refund_create", order_id="o1", amount_cents=5)) as stack:
        [made] = (await (await stack.start()).result()).calls
    assert (made.state, len(refunds)) == ("succeeded", 2)


async def test_an_undo_in_the_file_waits_for_approval_and_is_sent_once(stack_of, shop, service):
    service.answers(200, {"id": "re_1"})
    edit(shop, refund_create={"undo": {"tool": "refund_cancel", "args": {"refund_id": "${result.id}"}}})
    async with stack_of(shop, call("refund_create", order_id="o1", amount_cents=5)) as stack:
        run = await stack.start()
        await stack.client.approve((await open_item(stack, "approval")).id, by=APPROVER)
        await run.result()
        undoing = await stack.client.undo(run.id, by=OPERATOR)
        approval = await open_item(stack, "approval")
        assert len(service.seen) == 1
        await stack.client.approve(approval.id, by=APPROVER)
        assert [undone.state for undone in (await undoing.result()).calls] == ["succeeded"]
    assert [(seen.method, seen.target) for seen in service.seen] == [
        ("POST", "/v1/refunds"),
        ("DELETE", "/v1/refunds/re_1"),
    ]
