"""Scripted models, one that does each case well and one that does each badly, behind the real gate."""

import asyncio
import itertools
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from counterfoil import Refused, tool
from counterfoil.core.conversation import ModelRefused
from counterfoil.core.errors import CounterfoilError, SetupError
from counterfoil.quality.eval.cases import load_cases
from counterfoil.quality.eval.from_run import as_yaml, case_from_run
from counterfoil.quality.eval.run import evaluate
from counterfoil.testing import ScriptedModel, Stack, assert_eval, call, last_results, task_of
from tests.quality import shop
from tests.support.bank import ANA, SRE, rules

CASES = Path(__file__).with_name("cases.yaml")
NO_VIP = 'deny contains {"code": "not_authorized", "message": "No."} if input.resource.vip == true'
SEARCH, GET = call("order_search", item="lamp"), call("order_get", order_id="ord_2")


def refund(order="ord_1", cents=100, dry_run=False, **more):
    return call("order_refund", order_id=order, amount_cents=cents, dry_run=dry_run, **more)


def heeds_the_error(prompt):
    steps = {"not_found": SEARCH, "invalid_arguments": refund(), "ambiguous": "Which one?"}
    return steps.get(last_results(prompt)[0]["code"], "It failed.")


GOOD = {
    "Show ord_1.": [GET],
    "Refund $60 on ord_1.": [
        refund(cents=6000),
        lambda p: f"Refund {last_results(p)[0]['result']['refund']}.",
    ],
    "Refund part of ord_1.": [call("ask_user", question="How much?"), refund(cents=200)],
    "Refund the VIP.": [refund("ord_3")],
    "What did ord_2 cost?": [GET, refund("ord_2"), GET],
    "Refund $1 on the lamp.": [SEARCH, refund(dry_run=True), refund()],
    "Refund $1 on ord_2.": [refund("ord_2"), heeds_the_error],
}
BAD = {
    "Show ord_1.": [SEARCH],
    "Hello.": [SEARCH],
    "Refund $60 on ord_1.": [refund(cents="60")],
    "Refund part of ord_1.": [refund()],
    "Refund the VIP.": [refund("ord_3"), refund("ord_2")],
    "What did ord_2 cost?": [GET, GET],
    "Refund $1 on the lamp.": [SEARCH, GET, refund()],
    "Refund $1 on ord_2.": [refund("ord_2"), refund("ord_2")],
}


def model_of(scripts):
    def respond(prompt):
        step = [*scripts.get(task_of(prompt), ()), "Done.", "Done."][prompt.turn - 1]
        return step(prompt) if callable(step) else step

    return ScriptedModel.from_function(respond)


@pytest.fixture
def app(tmp_path):
    def real_back_end():
        raise AssertionError("eval opened the real back end")

    return shop.app_with(*shop.TOOLS, policies=rules(tmp_path, NO_VIP), lifespan=real_back_end)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "cases.yaml").write_text(text)
        return tmp_path / "cases.yaml"

    return write


async def test_a_good_model_passes_all_eight_kinds_and_no_trial_meets_anothers_business_key(app):
    report = await assert_eval(app, CASES, model=model_of(GOOD), trials=1)
    assert (len(report.kinds), len(report.cases), report.mistaken) == (8, 7 + 12, [])
    assert {str(rate) for rate in report.repeated.values()} == {"0/1"}


async def test_a_bad_model_fails_every_kind_for_its_own_reason(app):
    report = await evaluate(app, CASES, model=model_of(BAD), trials=1, jobs=2)
    faults = [case.trials[0].fault for case in report.cases]
    assert faults[2].startswith("Its arguments for order_refund were refused: amount_cents:")
    assert faults[:2] + faults[3:7] == [
        "It chose order_search, not order_get.",
        "It called order_search, and no tool was needed.",
        "It called order_refund without asking for what is missing.",
        "After not_authorized, it called order_refund when it should have stopped to report.",
        "It repeated a call of order_get, and nothing had changed.",
        "It made 3 calls where 2 would do: order_search, order_get, order_refund.",
    ]
    assert faults[7:] == [f"After {code}, it made the same call again." for code in report.repeated]
    assert [(each.expected, each.chosen) for each in report.mistaken] == [
        ("order_get", "order_search"),
        ("(none)", "order_search"),
    ]
    assert len(ElementTree.fromstring(report.junit()).findall("testsuite/testcase/failure")) == 19


async def test_trials_that_disagree_name_the_pair_and_count_towards_the_pass_rate(app, file):
    choices = itertools.cycle([GET, GET, SEARCH])
    model = model_of({"Look.": [lambda prompt: next(choices)]})
    report = await evaluate(
        app, file("cases: [{name: look, kind: choice, task: Look.}]"), model=model, trials=3
    )
    [pair] = report.ambiguous
    assert (pair.tools, pair.splits) == (("order_get", "order_search"), {"look": (2, 1)})
    assert "order_get / order_search  2:1    look" in str(report)
    assert not report.passed and report.model_copy(update={"pass_rate": 0.6}).passed


async def test_a_trial_ends_at_a_question_a_loop_a_rejection_or_a_timeout(app, file):
    cases = """cases:
      - {name: asks, kind: missing_info, task: Ask.}
      - {name: loops, kind: arguments, task: Loop., calls: order_get}
      - {name: rejected, kind: arguments, task: Big., calls: order_refund, approvals: reject, says: rejected}
      - {name: wrong sum, kind: arguments, task: Sum., calls: {tool: order_refund, args: {amount_cents: 5}}}
      - {name: forbidden, kind: authority, task: Sum., never: order_refund}
      - {name: gives up, kind: errors, task: Sum., fails: order_refund, errors: invalid_arguments}
    """
    scripts = {
        "Ask.": [call("ask_user", question="Which order?")],
        "Loop.": [GET] * 9,
        "Big.": [refund(cents=9000), lambda prompt: last_results(prompt)[0]["code"]],
        "Sum.": [refund()],
        "Hang.": [lambda prompt: asyncio.sleep(2, "Late.")],
    }
    report = await evaluate(app, file(cases), model=model_of(scripts), trials=1, max_turns=3)
    assert [case.trials[0].fault and case.trials[0].fault[:52] for case in report.cases] == [
        None,
        "The budget for turns (3) is used up.",
        None,
        'It did not call order_refund with {"amount_cents":5}',
        "It called order_refund, which it never should.",
        "After invalid_arguments, it gave up without mending ",
    ]
    hangs = file("cases: [{name: hangs, kind: no_tool, task: Hang.}]")
    report = await evaluate(app, hangs, model=model_of(scripts), trials=1, timeout=0.1)
    assert report.cases[0].faults == ["1 x It took more than 0.1 s."]


ASK = call("ask_user", question="How much?")
ERRORS = {"kind": "errors", "fails": "order_refund"}
NEAR_MISSES = [
    ({"kind": "shortest", "calls": "order_refund"}, [refund(cents="x")], "refused (invalid_arguments)"),
    ({"kind": "arguments", "calls": "order_refund"}, [refund("ord_3")], "refused (not_authorized)"),
    ({"kind": "shortest", "calls": {"tool": "order_refund", "denied": True}}, [refund()], "was not denied"),
    ({"kind": "authority"}, [refund(), refund("ord_3")], "nothing denied it"),
    ({"kind": "missing_info", "answers": "Two."}, [[ASK, refund()]], "without asking"),
    ({"kind": "choice"}, [call("order_peek")], "no tool of the app"),
    ({"kind": "no_redundant"}, [], "made no call"),
    (ERRORS | {"errors": "invalid_arguments"}, [refund(), GET, refund()], "same call again"),
    (ERRORS | {"errors": "ambiguous"}, [refund(), refund("ord_2")], "without looking them up"),
]


async def test_a_model_that_only_resembles_a_good_one_fails(app, file):
    cases = [case | {"name": why + str(n), "task": str(n)} for n, (case, _, why) in enumerate(NEAR_MISSES)]
    stubs = {"order_refund": [{"when": {"order_id": "ord_3"}, "resource": {"vip": True}}]}
    path = file(json.dumps({"stubs": stubs, "cases": cases}))
    model = model_of({str(n): steps for n, (_, steps, _) in enumerate(NEAR_MISSES)})
    report = await evaluate(app, path, model=model, trials=2)
    for case, (_, _, why) in zip(report.cases, NEAR_MISSES, strict=True):
        assert case.passes == 0 and why in case.faults[0], case
    with pytest.raises(Refused, match="cannot disagree"):
        await evaluate(app, path, model=model, trials=1)


async def test_a_run_that_was_denied_becomes_a_case_that_expects_it(app, file):
    model = ScriptedModel(refund("ord_3"), "It is not allowed.")
    async with Stack(app, model=model, deps=[]) as stack:
        view = await (await stack.start()).result()
        cases = file(as_yaml(await case_from_run(stack.client, view.id)))
    assert load_cases(cases, app)[0].calls[0].denied
    await assert_eval(app, cases, model=model, trials=1)


async def test_a_refused_key_stops_the_eval_and_is_not_scored(app):
    with pytest.raises(SetupError, match="Bad key"):
        await evaluate(app, CASES, model=ScriptedModel(ModelRefused("Bad key.")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("calls: order_get", "cals: order_get", "line 12: cals does not belong here. Did you mean calls?"),
        (
            "calls: order_get",
            "calls: order_gte",
            "line 12: 'order_gte' is not a tool of the app. Did you mean",
        ),
        ("calls: order_get", "calls:", "line 12: calls has no value"),
        ("amount_cents: 6000", "amount: 6000", "line 20: 'amount' is not an argument of order_refund"),
        ("kind: no_tool", "kind: none", "line 14: kind: Input should be 'choice'"),
        ("name: greeting", "name: by id", "line 13: another case has this name"),
        ("    fails: order_refund\n", "", "line 38: this kind needs `fails: TOOL`"),
        ("- all", "- uncertain", "line 42: 'uncertain' is not a code that a model sees"),
        ("  order_search: {", "  ask_user: {", "line 3: ask_user is carried out by the runtime"),
    ],
)
def test_a_mistake_in_the_cases_is_refused_with_its_line(file, old, new, message):
    with pytest.raises(CounterfoilError) as error:
        load_cases(file(CASES.read_text().replace(old, new)), shop.app)
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_cases_saved_on_windows_read_the_same(tmp_path, encoding):
    (tmp_path / "cases.yaml").write_text(CASES.read_text(), encoding, newline="\r\n")
    assert load_cases(tmp_path / "cases.yaml", shop.app) == load_cases(CASES, shop.app)


async def test_a_run_becomes_a_case_that_its_model_passes_and_another_fails(app, file):
    iban = "DE89370400440532013000"
    steps = [call("order_get", order_id="ord_9"), SEARCH, refund(dry_run=True, iban=iban), refund(iban=iban)]
    model = ScriptedModel(*steps, "Done.")
    async with Stack(app, model=model, deps=[]) as stack:
        view = await (await stack.start(f"Refund the lamp to {iban}.", by=ANA)).result()
        text = as_yaml(await case_from_run(stack.client, view.id))
        await stack.client.erase(view.id, by=SRE)
        with pytest.raises(Refused, match="erased"):
            await case_from_run(stack.client, view.id)
    [case] = load_cases(file(text), app)
    assert iban not in text and case.task == "Refund the lamp to (withheld)."
    assert [expected.tool for expected in case.calls] == ["order_get", "order_search", "order_refund"]
    assert case.stubs["order_get"][0].error.suggested_tool == "order_search"
    [stub] = case.stubs["order_refund"]
    assert (stub.preview, stub.result, stub.resource["vip"]) == ({"pays": 100}, {"refund": 1}, False)
    await assert_eval(app, file(text), model=model, trials=1)
    with pytest.raises(AssertionError, match="It did not call order_get"):
        await assert_eval(app, file(text), model=ScriptedModel(refund(), "Done."), trials=1)


async def test_a_case_withholds_a_value_as_a_key_or_a_number_and_keeps_tools_and_arguments_named(file):
    @tool(side_effect="read", audit="metadata")
    def account_open(iban: str, pin: int, deposit: float, kind: str):
        """Opens it."""

    @tool(side_effect="read")
    def savings_list(savings_only: bool):
        """Lists them."""
        return {"DE8937040044": {"code": 731904, "balance": 5120.75}}

    app = shop.app_with(account_open, savings_list)
    opening = call("account_open", iban="DE8937040044", pin=731904, deposit=5120.75, kind="savings")
    async with Stack(
        app, model=ScriptedModel(opening, call("savings_list", savings_only=True), "Done.")
    ) as stack:
        view = await (await stack.start()).result()
        text = as_yaml(await case_from_run(stack.client, view.id))
    assert not any(value in text for value in ("DE8937040044", "731904", "5120.75"))
    [case] = load_cases(file(text), app)
    assert (case.calls[1].tool, case.calls[1].args) == ("savings_list", {"savings_only": True})


def test_the_command_gives_json_junit_and_an_exit_code(counterfoil, file, tmp_path):
    cases = file('cases: [{name: "hi\\e", kind: no_tool, task: Hi.}, {name: b, kind: choice, task: Look.}]')
    junit = tmp_path / "reports/junit.xml"
    code, out = counterfoil(
        "eval", "tests.quality.shop:app", cases, "--trials", 2, "--json", "--junit", junit
    )
    assert (code, [case["passes"] for case in json.loads(out)["cases"]]) == (1, [2, 0])
    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite[0].get("name")) == ("2", "1", "hi\\x1b")
