"""What an MCP client is listed and told, in the stateless revision and in the handshake ones."""

import asyncio

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError

from counterfoil import Gateway, Principal
from counterfoil.client.views import CallView
from counterfoil.core.errors import ContractError, Refused
from counterfoil.web.mcp import answers
from counterfoil.web.mcp.menu import STATUS, WITHDRAW, Menu
from tests.mcp.desk import connect, told
from tests.mcp.payments import LARGE
from tests.support.bank import BO, SRE, Bank, until

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@both_eras
async def test_a_person_is_listed_only_the_tools_that_their_roles_allow(desk, clerk, mode):
    treasurer = await desk.clerk("clerk", "treasurer")
    async with clerk.connect(mode=mode) as client, treasurer.connect(mode=mode) as other:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        assert client.instructions == "Pays suppliers."
        mine, theirs = [{tool.name for tool in (await each.list_tools()).tools} for each in (client, other)]
    assert mine == {"ach", "pay", "wire", "refund", "rate", "balance", STATUS, WITHDRAW}
    assert theirs - mine == {"sweep"}


async def test_a_hidden_tool_answers_like_one_that_does_not_exist(clerk):
    errors = []
    async with clerk.connect() as client:
        for name in ("sweep", "swoop"):
            with pytest.raises(MCPError) as raised:
                await client.call_tool(name, clerk.payment())
            errors.append(raised.value.error.model_dump_json().replace(name, "NAME"))
    assert errors[0] == errors[1] and "not_found" in errors[0]
    assert clerk.paid == []


def test_annotations_promise_only_what_the_contract_vouches_for():
    bank = Bank()
    tools = [
        bank.balance_tool(),
        bank.pay_tool("idempotent_with_key", name="keyed", side_effect="write"),
        bank.pay_tool("idempotent", name="put"),
    ]
    listed = Menu(Gateway("g", tools=tools)).tools_for(BO)[:3]
    hints = [
        (a.read_only_hint, a.destructive_hint, a.idempotent_hint) for a in (t.annotations for t in listed)
    ]
    assert hints == [(True, False, True), (False, True, False), (False, True, True)]


def test_a_tool_may_not_take_the_name_of_one_of_ours():
    with pytest.raises(ContractError, match="Rename yours"):
        Menu(Gateway("g", tools=[Bank().pay_tool(name=STATUS)]))


@both_eras
async def test_every_answer_fits_the_listed_output_schema_whatever_the_tool_returns(clerk, mode):
    async with clerk.connect(mode=mode) as client:
        schema = next(tool.output_schema for tool in (await client.list_tools()).tools if tool.name == "rate")
        declared, other, long, failed = [
            told(await client.call_tool("rate", {"amount": 1.5, "shape": shape}))
            for shape in ("declared", "other", "long", "none")
        ]
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    assert all(map(validator.is_valid, (declared, other, long, failed)))
    assert not validator.is_valid(declared | {"result": {"quotes": [{"amount": 1}]}})
    assert declared["result"] == {"quotes": [{"amount": "1.5", "at": "2026-01-02T00:00:00"}]}
    assert (other["status"], other["raw_result"]) == ("succeeded", [1])
    assert long["raw_result"] == "x" * 100_000
    assert (failed["code"], failed["next_action"]) == ("not_found", "Ask the treasury.")


async def test_wrong_types_are_refused_with_the_arguments_name(clerk):
    answer = await clerk.call("pay", clerk.payment("many"))
    assert (answer["code"], "cents" in answer["message"], clerk.paid) == ("invalid_arguments", True, [])
    assert answer["next_action"]


async def test_a_preview_does_not_read_as_a_success(clerk):
    preview = await clerk.call("refund", clerk.payment())
    assert (preview["status"], preview["preview"], clerk.paid) == ("previewed", {"would_pay": 100}, [])
    assert (await clerk.call(STATUS, {"call_id": preview["call_id"]})) == preview
    assert (await clerk.call("refund", clerk.payment() | {"dry_run": False}))["status"] == "succeeded"
    assert clerk.paid == [100]


@both_eras
async def test_a_parked_call_says_that_nothing_was_done_and_goes_on_without_its_caller(desk, clerk, mode):
    parked = await clerk.call("pay", clerk.payment(LARGE), mode=mode)
    assert parked["status"] == "awaiting_approval"
    assert parked["message"].startswith("Nothing was done yet.") and STATUS in parked["next_action"]
    assert parked["link"] == f"{desk.site}/items/{(await clerk.item()).id}"
    about = {"call_id": parked["call_id"]}
    assert await clerk.call(STATUS, about, mode=mode) == parked
    assert (await clerk.call("pay", clerk.payment(), mode=mode))[
        "status"
    ] == "succeeded"  # it blocks no other

    await clerk.decide("approve", BO)
    assert (await clerk.call(STATUS, about | {"wait_seconds": 45}, mode=mode))["status"] == "succeeded"
    assert clerk.paid == [100, LARGE]


@both_eras
async def test_a_held_call_reports_its_link_as_progress_and_ends_when_it_is_approved(desk, clerk, mode):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, message))

    async with clerk.connect(desk.patient_url, mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("pay", clerk.payment(LARGE), progress_callback=note))
        item = await clerk.item()
        await until(lambda: any(item.id in message for _, message in reports))
        await clerk.decide("approve", BO)
        assert told(await calling)["status"] == "succeeded"
    steps = [progress for progress, _ in reports]
    assert steps == sorted(set(steps))


async def test_an_uncertain_call_is_not_said_to_have_done_nothing_and_cannot_be_withdrawn(desk, clerk):
    desk.stack.lose_reply("wire")
    answer = await clerk.call("wire", clerk.payment())
    assert (answer["status"], clerk.paid) == ("uncertain", [100])
    assert "Nothing" not in answer["message"] and "not known" in answer["message"]
    about = {"call_id": answer["call_id"]}
    refused = await clerk.call(WITHDRAW, about)
    assert (refused["code"], refused["call"]["status"]) == ("precondition_failed", "uncertain")
    assert (await clerk.call("wire", clerk.payment()))["call_id"] == answer["call_id"]

    await clerk.decide("resolve", SRE, applied=True, reason="It is on the statement.")
    assert (await clerk.call(STATUS, about | {"wait_seconds": 45}))["status"] == "succeeded"
    assert clerk.paid == [100]


async def test_a_pending_payment_reads_as_a_success_only_while_it_stands_as_settled(desk, clerk):
    accepted, bank = await clerk.call("ach", clerk.payment()), Principal("bank", ["settlement"])
    assert (accepted["status"], accepted["reference"]) == ("pending", f"ref-{clerk.who.id}")
    assert await clerk.call("ach", clerk.payment()) == accepted
    about = {"call_id": accepted["call_id"]}
    assert (await clerk.call(WITHDRAW, about))["call"] == accepted

    await desk.do(desk.client.settle, about["call_id"], succeeded=True, by=bank)
    assert (await clerk.call(STATUS, about))["status"] == "succeeded"
    await desk.do(desk.client.settle, about["call_id"], succeeded=False, reason="R10", by=bank)
    assert ((await clerk.call(STATUS, about))["status"], clerk.paid) == ("reversed", [100])
    [listed] = [t for t in Menu(desk.app.gateways["payments"]).tools_for(clerk.who) if t.name == "ach"]
    assert listed.output_schema["properties"]["result"]["title"] == "Quote"


async def test_a_withdrawn_call_is_never_paid_and_a_paid_one_is_not_said_to_be_withdrawn(desk, clerk):
    about = {"call_id": (await clerk.call("pay", clerk.payment(LARGE)))["call_id"]}
    item = await clerk.item()
    assert (await clerk.call(WITHDRAW, about))["status"] == "withdrawn"
    assert (await clerk.call(STATUS, about))["status"] == "rejected"
    with pytest.raises(Refused):
        await desk.do(desk.client.approve, item.id, by=BO)

    paid = await clerk.call("pay", clerk.payment())
    late = await clerk.call(WITHDRAW, {"call_id": paid["call_id"]})
    assert (late["code"], late["call"]["status"], clerk.paid) == ("precondition_failed", "succeeded", [100])


async def test_a_like_payment_after_another_goes_to_a_person_and_is_not_taken_for_a_retry(clerk):
    for cents in (100, 200):
        await clerk.call("pay", clerk.payment(cents))
    assert (await clerk.call("pay", clerk.payment(100)))["status"] == "awaiting_approval"
    assert clerk.paid == [100, 200]


async def test_a_copy_that_waits_or_is_turned_down_says_that_the_first_was_paid(desk, clerk):
    first, _ = [await clerk.call("pay", clerk.payment(cents)) for cents in (100, 200)]
    waiting = await clerk.call("pay", clerk.payment(100))
    withdrawn = await clerk.call(WITHDRAW, {"call_id": waiting["call_id"]})
    await clerk.call("pay", clerk.payment(100))
    await clerk.decide("reject", BO, reason="It was paid.")
    rejected = await clerk.call("pay", clerk.payment(100))
    assert (rejected["code"], clerk.paid) == ("approval_rejected", [100, 200])
    for answer in (waiting, withdrawn, rejected):
        assert answer["earlier"] == {"call_id": first["call_id"], "status": "succeeded"}
        assert answer["message"].startswith("An identical call of yours was made")

    namesake = await desk.token(Principal(clerk.who.id, ["clerk"], tenant="other"))
    async with connect(desk.url, namesake) as client:
        assert "earlier" not in told(await client.call_tool("pay", clerk.payment(100)))


async def test_a_copy_that_was_told_of_a_success_is_told_of_its_reversal(desk, clerk):
    first, copy = [await clerk.call("pay", clerk.payment()) for _ in range(2)]
    bank = Principal("bank", ["settlement"])
    await desk.do(desk.client.settle, first["call_id"], succeeded=False, reason="R10", by=bank)
    assert (await clerk.call(STATUS, {"call_id": copy["call_id"]}))["status"] == "reversed"


async def test_a_write_through_another_gateway_is_not_taken_for_the_callers_latest(desk, clerk):
    await clerk.call("pay", clerk.payment(100))
    payroll = f"{desk.site}/mcp/payroll"
    await clerk.call("pay", clerk.payment(200), payroll)
    assert (await clerk.call("pay", clerk.payment(100), payroll))["status"] == "awaiting_approval"


async def test_a_call_is_private_to_its_caller_and_its_gateway(desk, clerk):
    id = (await clerk.call("pay", clerk.payment(LARGE)))["call_id"]
    operator = await desk.clerk("clerk", "operator", "auditor")
    namesake = await desk.token(Principal(clerk.who.id, ["clerk"], tenant="other"))
    askers = [(desk.url, operator.token), (desk.url, namesake), (f"{desk.site}/mcp/payroll", clerk.token)]
    unknown = await clerk.call(STATUS, {"call_id": "nothing"})
    assert unknown["code"] == "not_found"
    for url, token in askers:
        async with connect(url, token) as client:
            for tool in (STATUS, WITHDRAW):
                assert told(await client.call_tool(tool, {"call_id": id})) == unknown
    for odd in (f"{id}9", id.partition("~")[0], "", "~", "a\0b"):
        assert await clerk.call(STATUS, {"call_id": odd}) == unknown
    assert await clerk.item()


@pytest.mark.parametrize("args", [{}, {"call_id": 7}, {"call_id": "a", "wait_seconds": 1e9}])
async def test_our_own_tools_check_their_arguments(clerk, args):
    assert (await clerk.call(STATUS, args))["code"] == "invalid_arguments"


@pytest.mark.parametrize("where", ["header", "meta"])
async def test_a_person_that_a_delegate_names_cannot_approve(desk, where):
    service = await desk.clerk("delegate")
    headers = {"Counterfoil-On-Behalf-Of": BO.id} if where == "header" else {}
    meta = {"counterfoil/on_behalf_of": BO.id} if where == "meta" else None
    async with service.connect(headers=headers) as client:
        about = {"call_id": told(await client.call_tool("pay", service.payment(LARGE), meta=meta))["call_id"]}
        assert told(await client.call_tool(STATUS, about, meta=meta))["status"] == "awaiting_approval"
    with pytest.raises(Refused):
        await service.decide("approve", BO)
    for_another = await service.call(STATUS, about, headers={"Counterfoil-On-Behalf-Of": "cy"})
    assert (for_another["code"], service.paid) == ("not_found", [])


async def test_only_a_delegate_may_name_a_person_and_only_one_that_cannot_be_misread(desk, clerk):
    header = "Counterfoil-On-Behalf-Of"
    assert (await clerk.call("pay", clerk.payment(), headers={header: "bo"}))["code"] == "not_authorized"
    service = await desk.clerk("delegate")
    misread = await service.call("pay", service.payment(), headers={header: "josé".encode()})
    async with service.connect(headers={header: "bo"}) as client:
        two = told(await client.call_tool("pay", service.payment(), meta={"counterfoil/on_behalf_of": "cy"}))
    assert (misread["code"], two["code"]) == ("invalid_arguments", "invalid_arguments")
    assert clerk.paid == service.paid == []


@pytest.mark.parametrize(
    "change",
    [
        {"state": "pending"},
        {"state": "a_state_of_a_later_release"},
        {"state": "partial"},
        {"state": "previewed"},
        {"state": "reversed"},
        {"state": "awaiting_approval", "attempts": [], "maybe_sent": True},
        {"state": "proposed", "attempts": [], "args": {}},
    ],
    ids=str,
)
async def test_a_call_in_any_other_state_does_not_read_as_a_success_whatever_its_answer(desk, clerk, change):
    paid = await desk.do(desk.client.show_call, (await clerk.call("pay", clerk.payment()))["call_id"])
    call = CallView.model_copy(paid, update=change)
    result = answers.answer(call, Menu(desk.app.gateways["payments"]), desk.site)
    assert result.is_error and told(result)["status"] != "succeeded"
    assert "Nothing was done yet" not in result.content[0].text
