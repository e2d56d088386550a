import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pydantic import create_model

from counterfoil import Agent, App, Principal, Refused
from counterfoil.core.errors import ContractError
from counterfoil.core.values import compact, digest
from counterfoil.policies.check import check_rules
from counterfoil.quality.backtest.recorded import decisions_in_run
from counterfoil.testing import ScriptedModel, Stack, call, decide
from counterfoil.worker.scheduler import start_due
from tests.inputs.conftest import MONDAY
from tests.inputs.desk import IBAN, INVOICE, Desk, Invoice
from tests.longruns.kit import fetch
from tests.support.bank import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

ANA, OPERATOR = Principal("ana"), Principal("olu", roles=["operator"])
SUNDAY = datetime(2027, 1, 3, 12, tzinfo=UTC)


async def ran(stack, task="1234.5", **options):
    return await (await stack.start(task, **{"input": INVOICE, "by": ANA} | options)).result()


@pytest.mark.parametrize("task", ["1234.5", "delegate"])
async def test_a_tool_gets_the_validated_input_also_under_a_sub_agent(stack, desk, task):
    run = await ran(stack, task)
    assert desk.payments(run) == [(Decimal("1234.5"), Invoice(**INVOICE))]
    assert run.input == {**INVOICE, "amount": 1234.5, "due": "2027-04-03", "currency": "EUR"}


async def test_a_rule_holds_a_payment_to_the_inputs_amount_to_the_last_digit(stack, desk):
    long = Decimal("1234567890123456.78")
    wrong = await ran(stack, "1234567890123456.79", input=INVOICE | {"amount": long})
    right = await ran(stack, str(long), input=INVOICE | {"amount": long})
    without = await ran(stack, agent="plain", input=None)
    assert desk.payments(wrong) == desk.payments(without) == []
    assert [(amount, input.amount) for amount, input in desk.payments(right)] == [(long, long)]


async def test_the_model_is_shown_the_input_and_instructions_written_for_the_run(stack, desk):
    run = await (
        await stack.client.start("clerk", by=ANA, input=Invoice(**INVOICE), labels={"a": "b"})
    ).result()
    prompt = desk.prompt(run)
    about, shown = prompt.said[1].split("\n")
    assert about.startswith("From the runtime") and "In euros." in about
    assert json.loads(shown) == run.input
    assert prompt.instructions == f"Pay 007 for ana in {run.id}. Labels: {{'a': 'b'}}."


async def test_instructions_that_raise_ask_an_operator_and_no_model(stack, desk):
    run = await stack.start("1234.5", input=INVOICE, labels={"brief": "broken"})
    item = await stack.client.item((await run.wait()).waiting[0].item_id)
    assert (item.kind, item.labels, item.input["invoice_no"]) == ("stuck", {"brief": "broken"}, "007")
    assert "KeyError" in item.why and run.id not in [prompt.run_id for prompt in desk.prompts]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (None, "amount: is required"),
        (INVOICE | {"due": "03/04/2027"}, "due: does not meet its format"),
        (INVOICE | {"amount": "1.234,5"}, "amount: does not meet its format"),
        (INVOICE | {"amount": -1}, "amount: does not meet its exclusiveMinimum"),
        (INVOICE | {"curency": "USD"}, "curency: is not a field of the input"),
        (INVOICE | {"amount": float("nan")}, "not a finite number"),
        (INVOICE | {"invoice_no": "x" * 256_000}, "over 256,000 bytes"),
        ([INVOICE], "must be an object"),
    ],
)
async def test_an_input_that_cannot_fit_is_refused_before_a_run_exists(stack, given, says):
    with pytest.raises(Refused, match=says):
        await stack.client.start("clerk", "1", by=Principal("refused"), input=given)
    assert "refused" not in [run.principal.id for run in await stack.client.runs()]


async def test_an_agent_with_no_input_model_refuses_an_input(stack):
    with pytest.raises(Refused, match="takes no input"):
        await stack.start(agent="plain", input=INVOICE)


async def test_the_workers_validation_has_the_last_word_and_tells_temporal_no_value(stack, desk):
    run = await ran(stack, input=INVOICE | {"account": "FR7630006000011234567890189"})
    assert (run.status, run.code, run.spent.turns) == ("failed", "invalid_input", 0)
    assert "is not German" in run.reason and "in account" in run.summary and "FR76" not in run.summary


async def test_a_start_is_the_same_only_with_the_same_input_and_labels(stack):
    def start(input=INVOICE, labels=None):
        return stack.client.start("clerk", "idle", by=ANA, id="once", input=input, labels=labels)

    assert (await start()).new
    assert not (await start(dict(reversed((INVOICE | {"amount": 1234.5}).items())), {})).new
    for other in ({"input": INVOICE | {"amount": 1}}, {"labels": {"a": "b"}}, {"input": None}):
        with pytest.raises(Refused, match="exists with another"):
            await start(**other)


async def test_a_start_with_neither_is_bound_as_the_first_release_bound_it(stack):
    run = await stack.client.start("plain", "idle", by=ANA, input={}, labels={})
    binding, salt = await stack.client.db.look(run.id, lambda tx: (tx.run.binding, tx.identity.salt))
    assert binding == digest(["plain", "idle", "ana", [], None], salt)


async def test_a_sensitive_field_stays_out_of_the_trail_under_any_name(stack):
    run = await ran(stack)
    trail = compact([[record.body, record.detail] for record in await stack.client.events(run.id)])
    assert run.calls[0].state == "succeeded" and IBAN not in trail
    assert trail.count("2027-04-03") == 1


async def test_a_past_decision_is_read_back_with_the_input_that_policy_saw(stack):
    run = await ran(stack, labels={"desk": "open"})
    [past] = await stack.client.db.look(run.id, decisions_in_run)
    assert (past.input["run"]["input"]["amount"], past.input["run"]["labels"]) == (1234.5, {"desk": "open"})
    assert past.hidden_from([("run", "input", "account")]) == ["run.input.account"]
    assert past.hidden_from([("run", "input", "amount")]) == []


async def test_an_undo_has_the_input_of_the_run_that_it_undoes(stack, desk):
    run = await ran(stack)
    await (await stack.client.undo(run.id, by=ANA)).result()
    assert desk.undone == [Invoice(**INVOICE)]


async def test_erase_leaves_nothing_of_the_input_the_labels_or_the_instructions(stack):
    run = await ran(stack, input=INVOICE | {"invoice_no": "forget-me"}, labels={"who": "forget-me"})
    await stack.client.erase(run.id, by=OPERATOR)
    view = await stack.client.show(run.id)
    assert (view.input, view.labels) == (None, {})
    stored = await stack.client.db.read(lambda tx: "".join(tx.connection.connection.iterdump()))
    assert run.id in stored and "forget-me" not in stored


async def test_policy_sees_the_labels_and_the_time_that_a_test_sets(stack, desk):
    closed = await ran(stack, labels={"desk": "closed"})
    stack.now = SUNDAY
    try:
        sunday = await ran(stack)
    finally:
        stack.now = MONDAY
    assert "closed" in closed.calls[0].message and "Sunday" in sunday.calls[0].message
    assert desk.payments(closed) == desk.payments(sunday) == []


@pytest.mark.parametrize(
    "labels", [{"a b": "c"}, {"a": ""}, {"a": 1}, {"a": "x" * 201}, {f"a{n}": "b" for n in range(17)}, ["a"]]
)
async def test_labels_past_their_limits_are_refused(stack, labels):
    with pytest.raises(Refused, match=r"[Ll]abel"):
        await stack.start(input=INVOICE, labels=labels)


async def test_a_schedule_checks_its_input_and_gives_it_to_each_run(stack):
    def create(input):
        when = {"cron": "* * * * * *", "time_zone": "UTC"}
        return stack.client.create_schedule(
            "s", "clerk", "idle", by=ANA, input=input, labels={"s": "1"}, **when
        )

    with pytest.raises(Refused, match="amount: is required"):
        await create({"invoice_no": "1"})
    await create(INVOICE | {"invoice_no": "of {due}", "amount": Decimal("1234567890123456.78")})

    async def started():
        await start_due(stack.client, "s")
        return await stack.client.runs(labels={"s": "1"})

    await until(started)
    await stack.client.delete_schedule("s", by=ANA)
    run = await stack.client.run((await started())[0].id).result()
    assert run.input["amount"] == Decimal("1234567890123456.78")
    assert datetime.fromisoformat(run.input["invoice_no"].removeprefix("of "))


async def test_decide_takes_an_input_labels_and_a_time(desk):
    asked = {"args": {"to": "x", "amount": 1234.5}, "by": ANA, "input": INVOICE}
    assert (await decide(desk.app, "invoice_pay", **asked, now=MONDAY)).verdict == "allow"
    denied = await decide(desk.app, "invoice_pay", **asked, now=SUNDAY, labels={"desk": "closed"})
    assert len(denied.reasons) == 2


@pytest.mark.parametrize(
    ("condition", "says"), [("input.run.input.amuont > 5", "amount"), ("input.run.input.due > 5", "string")]
)
async def test_the_rule_check_knows_the_inputs_fields(tmp_path, condition, says):
    app = Desk(
        tmp_path, rules=f'package rules\n\ndeny contains {{"code": "no", "message": "No."}} if {condition}\n'
    ).app
    problems = await check_rules(list(app.tools.values()), app.policies, agents=app.owners)
    assert says in " ".join(map(str, problems))


async def test_a_deploy_may_add_a_field_but_no_call_runs_on_an_input_that_reads_otherwise(
    tmp_path, temporal_address
):
    def deployed(model):
        return Desk(tmp_path, input=model, rules="package rules\n", options={"approval": "always"})

    grown = deployed(create_model("Invoice", __base__=Invoice, note=(str, "none")))
    other = deployed(create_model("Invoice", __base__=Invoice, due=(int, ...)))
    boss = Principal("bo", roles=["approver"])
    async with Stack(deployed(Invoice).app, temporal_address=temporal_address) as stack:
        runs = [await stack.start("1234.5", input=INVOICE) for _ in range(2)]
        items = [(await run.wait()).waiting[0].item_id for run in runs]
        for desk, run, item in zip((grown, other), runs, items, strict=True):
            await stack.start_worker(desk.app)
            await stack.client.approve(item, by=boss)
            view = await run.result()
    assert [(input.due, input.note) for _, _, input in grown.paid] == [(date(2027, 4, 3), "none")]
    assert other.paid == [] and view.calls[0].answer["reason"] == "input_changed"


async def test_compaction_keeps_the_input(temporal_address):
    prefaces = []

    def respond(prompt):
        prefaces.append(prompt.preface)
        return "Done." if prompt.preface else call("fetch", size=1500, fill=chr(96 + prompt.turn))

    model = ScriptedModel.from_function(respond, context_window=2000)
    app = App(agents=[Agent("clerk", model=model, input=Invoice, tools=[fetch])])
    async with Stack(app, temporal_address=temporal_address) as stack:
        await ran(stack)
    assert '"due":"2027-04-03"' in prefaces[-1]


async def test_a_sub_agent_cannot_have_an_input_of_its_own():
    with pytest.raises(ContractError, match="shares its run's input"):
        Agent("a", model="m", tools=[Agent("b", model="m", description="B.", input=Invoice)])
