"""The start-up check: a slip in a rule stops the worker, and sound rules pass."""

import asyncio
from functools import partial
from textwrap import dedent
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import create_model

from counterfoil import Agent, App
from counterfoil.core.errors import SetupError
from counterfoil.policies.check import check_rules
from counterfoil.policies.compiler import run_rule_tests
from counterfoil.policies.engine import open_policy
from counterfoil.policies.grammar import unknown_syntax
from counterfoil.quality.check import check
from counterfoil.settings import Settings
from counterfoil.testing import ScriptedModel, Stack
from counterfoil.tools.tool import Tool, tool
from tests.policies.support import DENY, TOOLS, write_rules

REFUND = 'input.tool.name == "order_refund"'
AGENTS = ["refunds", "support"]

HELPERS = """
import input.args as given
order := input.resource
money_tools := {"order_refund", "order_refnd"}
is_refund if input.tool.name == "order_refund"
"""
DATA = """
limits: {daily: 100, quoted: "100", frozen: no}
caps: {order_refund: 1, order_serch: 2}
sound_caps: {order_refund: 1, default: 2}
desks: {north: [refunds], south: [suport]}
quotas: {refunds: 1, suport: 2, default: 3}
sound_desks: {north: [refunds], south: [support]}
speeds: [slow, fast, overnight]
tiers: [{above: 10, role: clerk}, {above: 100, role: boss}]
"""

# One line each, so that a problem's line number says which slip it found.
SLIPS = [
    (f"{DENY} input.arg.order_id", "unknown-field", "Did you mean args?"),
    (f"{DENY} input.args.amount_cent > 1", "unknown-field", "Did you mean amount_cents?"),
    (f"{DENY} input.resource.custmer", "unknown-field", "Did you mean customer?"),
    (f"{DENY} input.principal.role", "unknown-field", "Did you mean roles?"),
    (f"{DENY} input.tool.sideeffect", "unknown-field", "Did you mean side_effect?"),
    (f"{DENY} input.usage.tool.dya.amount > 1", "unknown-field", "Did you mean day?"),
    (f"{DENY} given.ordr_id", "unknown-field", "order_id"),
    (f"{DENY} order.totl > 1", "unknown-field", "total"),
    (f"{DENY} {{ a := input.args; a.sped }}", "unknown-field", "speed"),
    (f"{DENY} {{ some l in input.args.lines; l.quantty > 1 }}", "unknown-field", "quantity"),
    (f"{DENY} {{ every l in input.args.lines {{ l.skew }} }}", "unknown-field", "sku"),
    (f"{DENY} count([l.skoo | some l in input.args.lines]) > 1", "unknown-field", "sku"),
    (f'{DENY} object.get(input.args, "tip_cent", 0) > 1', "unknown-field", "tip_cents"),
    (f"{DENY} {{ {REFUND}; input.args.query }}", "unknown-field", "for order_refund"),
    (f'{DENY} {{ input.tool.name == "order_search"; input.resource.id }}', "unknown-field", ".resource hook"),
    ('deny contains {"code": "x", "message": $"{input.args.oder_id}"}', "unknown-field", "order_id"),
    (f"big(a) if a.amont_cents > 1\t{DENY} big(input.args)", "unknown-field", "amount_cents"),
    (f'{DENY} input.tool.name == "order_refnd"', "unknown-tool", "Did you mean order_refund?"),
    (f'{DENY} "order_refnd" != input.tool.name', "unknown-tool", "order_refund"),
    (f'{DENY} input.tool.name in {{"order_refund", "order_serch"}}', "unknown-tool", "order_search"),
    (f"{DENY} input.tool.name in money_tools", "unknown-tool", "order_refnd"),
    (f"{DENY} money_tools[input.tool.name]", "unknown-tool", "order_refnd"),
    (f"{DENY} data.caps[input.tool.name] > 1", "unknown-tool", "order_serch"),
    (f'{DENY} startswith(input.tool.name, "ordr_")', "unknown-tool", "ordr_"),
    (f'{DENY} {{ some e in input.run.earlier; e.tool == "serch" }}', "unknown-tool", "serch"),
    (f'{DENY} input.run.agent == "refnds"', "unknown-agent", "Did you mean refunds?"),
    (f'{DENY} not input.run.agent in {{"refunds", "sales"}}', "unknown-agent", "no agent 'sales'"),
    (f"{DENY} input.run.turn > data.quotas[input.run.agent]", "unknown-agent", "Did you mean support?"),
    (f'{DENY} startswith(input.run.agent, "refnd")', "unknown-agent", "No agent's name matches"),
    ('see_agents contains "refnds" if "clerk" in input.principal.roles', "unknown-agent", "refunds?"),
    ("see_agents contains a if some a in data.desks[input.principal.id]", "unknown-agent", "'suport'"),
    (f'{DENY} {{ input.run.agent == "refunds"; input.run.agent == "support" }}', "never-true", "agent in"),
    (f'{DENY} input.tool.side_effect == "finacial"', "unknown-value", "Did you mean financial?"),
    (f'{DENY} input.run.earlier[_].side_effect == "reed"', "unknown-value", "read"),
    (f'{DENY} input.args.speed == "fats"', "unknown-value", "fast"),
    (f'{DENY} input.args.amount_cents > "5000"', "type-mismatch", "is a number"),
    (f'{DENY} input.args.amount_cents == "5000"', "type-mismatch", "is a string"),
    (f"{DENY} input.args.order_id > 5000", "type-mismatch", "is a string"),
    (f'{DENY} input.resource.total > "5000"', "type-mismatch", "is a number"),
    (f"{DENY} input.call.dry_run <= 5000", "type-mismatch", "boolean"),
    (f"{DENY} input.amount > data.limits.quoted", "type-mismatch", "data.limits.quoted"),
    (f'{DENY} count(input.approvals) < "2"', "type-mismatch", "is a number"),
    (f'{DENY} input.principal.roles == "clerk"', "type-mismatch", "an array"),
    (f'{DENY} {{ input.tool.name == "order_search"; input.amount > 1 }}', "type-mismatch", "is null"),
    (f"{DENY} input.args.tip_cents > 5000", "unguarded-comparison", "is_number(input.args.tip_cents)"),
    (f"{DENY} input.amount > data.limits.dialy", "unknown-data", "Did you mean daily?"),
    (f"{DENY} input.amount > 5000.0", "misjudged-number", "Write 5000."),
    (f"{DENY} input.amount > 1.5e10", "misjudged-number", "Write 15000000000."),
    (f"{DENY} to_number(input.args.order_id) > 1", "misjudged-number", "to_number"),
    ('denny contains {"code": "x", "message": "y"}', "unused-rule", "Did you mean deny?"),
    ('require_aproval contains {"role": "x"}', "unused-rule", "Did you mean require_approval?"),
    ("max_attemps := 1", "unused-rule", "Did you mean max_attempts?"),
    ("allow if input.amount == 1", "unused-rule", "deny, require_confirmation, require_approval"),
    ('deny contains "no"', "wrong-shape", "must be an object"),
    ('deny contains {"message": "no"}', "wrong-shape", "both code and message"),
    ('require_approval contains {"role": "x", "quorom": 2}', "wrong-shape", "Did you mean quorum?"),
    ('config_errors contains "x" if input.amount == 1', "wrong-shape", "no input"),
    ('on_exhausted contains "park"', "wrong-shape", "one value"),
    (f"{DENY} {{ is_refund; input.args.query }}", "unknown-field", "for order_refund"),
    (f"{DENY} {{ a = input.args; a.sped }}", "unknown-field", "speed"),
    (f"{DENY} {{ {REFUND}; input.usage.party.day.amount > 1 }}", "unknown-field", "Set `party`"),
    (f'{DENY} {{ {REFUND}; input.tool.name == "order_search" }}', "never-true", "in {...}"),
    (f"{DENY} not input.call.undoes", "null-is-true", "== null"),
    (f"{DENY} input.call.repeats", "null-is-true", "!= null"),
    (f'{DENY} input.args.speed in {{"slow", "Fast"}}', "unknown-value", "Did you mean fast?"),
    (f'{DENY} time.weekday(input.now) == "sunday"', "unknown-value", "Did you mean Sunday?"),
    (f"{DENY} input.args.order_id > input.now - 5", "type-mismatch", "is a string"),
    (f'{DENY} "boss" in input.principal.id', "type-mismatch", "needs an array"),
    (f'{DENY} contains(input.principal.roles, "boss")', "type-mismatch", "needs a string"),
    (f"{DENY} {{ some t in data.tiers; input.amount > t.abov }}", "unknown-data", "Did you mean above?"),
    ('deny contains r if r := {"code": "x", "msg": input.args.order_id}', "wrong-shape", "no key 'msg'"),
    ('require_approval contains {"role": "x", "expires": "2h"}', "wrong-shape", "seconds"),
    ('require_approval contains {"role": "x", "exclude": input.principal.id}', "wrong-shape", "a list"),
    ('require_approval contains {"quorum": 2}', "wrong-shape", "a role or a reason"),
    ('require_approval contains {"role": "x", "escalate_after": 60}', "wrong-shape", "go together"),
    ('on_uncertain := "human"', "wrong-shape", "resend, reconcile or person"),
    ("max_attempts := 0", "wrong-shape", "1 or more"),
    (f"{DENY} {{ input.args = a; a.sped }}", "unknown-field", "speed"),
    (f"{DENY} input.args.order_id", "always-true", '!= ""'),
    (f"{DENY} {{ {REFUND}; not input.resource.customer }}", "always-true", "is a string"),
    (f"{DENY} not input.args.amount_cents", "always-true", "!= 0"),
    (f"{DENY} input.approvals", "always-true", "!= []"),
    (f"{DENY} count(input.approvals)", "always-true", "!= 0"),
    (f"{DENY} {{ some l in input.args.lines; not l.sku }}", "always-true", "lines[_].sku"),
    (f"{DENY} data.limits.frozen", "always-true", "Write false"),
    (f'{DENY} input.args.speed in {{"slow", "express"}}', "unknown-value", "never 'express'"),
    (f'{DENY} input.args.speed in ["express", input.args.order_id]', "unknown-value", "never 'express'"),
    (f'{DENY} {{"slow", "express"}}[input.args.speed]', "unknown-value", "never 'express'"),
    (f"{DENY} input.args.priority in {{1, 4}}", "unknown-value", "never 4"),
    (f'{DENY} lower(input.args.order_id) in {{"a", "B"}}', "unknown-value", "Did you mean b?"),
    (f'{DENY} input.args.amount_cents in {{5, "10"}}', "type-mismatch", "'10' is a string"),
    (f"{DENY} input.args.order_id + 1 > 5", "type-mismatch", "`+` needs a number"),
    (f"{DENY} input.now - input.args.order_id > 5", "type-mismatch", "`-` needs a number"),
    (f"{DENY} input.amount > data.limits.quoted * 2", "type-mismatch", "data.limits.quoted is a string"),
    (f"{DENY} abs(input.resource.customer) > 5", "type-mismatch", "abs needs a number"),
    (f"{DENY} sum(input.principal.roles) > 5", "type-mismatch", "sum needs a number"),
    (f'{DENY} regex.match("^1", input.args.amount_cents)', "type-mismatch", "needs a string"),
    (f"{DENY} input.args.tip_cents + 1 > 5", "unguarded-comparison", "can be null"),
]

SOUND = f"""
import data.lib.money
import input.args as given
order := input.resource
{DENY} {{ {REFUND}; not own_order }}
own_order if order.customer == input.principal.id
{DENY} input.amount > data.limits.daily
{DENY} input.amount > 0.50
{DENY} {{ given.rate > 1.5; given.labels.anything == "x"; input.principal.attributes.team.size > 3 }}
{DENY} {{ is_number(given.tip_cents); given.tip_cents > 5 }}
{DENY} input.args.query == "x"
{DENY} input.args.lines[0].quantity > data.sound_caps[input.tool.name]
{DENY} not input.args.speed in data.speeds
{DENY} object.get(data.limits, "weekly", 5) < input.usage.party.week.amount
{DENY} {{ some order in input.args.lines; order.sku == "x" }}
{DENY} {{ some key, value in input.args; key == "x"; value == 3 }}
{DENY} {{ input.tool.timeout > 5; input.call.repeats != null; "clerk" in input.principal.roles }}
{DENY} money.large(input.amount)
{DENY} not input.args.speed in {{"slow", "fast"}}
{DENY} {{ input.args.labels.urgent; input.args.lines[0].sku; input.args.lines[_]; not data.limits.daily }}
{DENY} {{ input.call.dry_run; lower(input.args.order_id) == "a" }}
{DENY} {{ input.tool.name in both; object.get(input.args, "query", "") == "x" }}
both := {{"order_refund", "order_search"}}
subject(args) := args.order_id if {REFUND}
subject(args) := args.query if input.tool.name == "order_search"
{DENY} {{ input.tool.name in both; subject(input.args) == "x" }}
{DENY} input.amount / 100.0 > to_number(input.args.order_id) + 0
{DENY} {{ some tier in data.tiers; tier.suspended }}
{DENY} {{ {REFUND}; not input.usage.party.day }}
listed(x) := [lower(x)] if is_string(x)
listed(x) := x if is_array(x)
{DENY} "x" in listed(input.principal.roles)
require_approval contains {{"role": t.role, "exclude": [input.principal.id]}} if some t in data.tiers
unused_function(x) := x
require_approval contains entry if entry := {{"role": "finance"}}
default max_attempts := 3
{DENY} {{ input.run.agent in {{"refunds", "support"}}; input.run.agent == "support" }}
see_agents contains agent if some agent in data.sound_desks[input.principal.id]
see_agents contains role if some role in input.principal.roles
see_agents contains concat("", ["retired"])
see_everything if "boss" in input.principal.roles
"""


@pytest.fixture(scope="module")
def slips_found(tmp_path_factory):
    folder = write_rules(tmp_path_factory.mktemp("slips"), HELPERS + "\n".join(text for text, _, _ in SLIPS))
    (folder / "data.yaml").write_text(DATA)
    return asyncio.run(check_rules(TOOLS, [folder], agents=AGENTS))


@pytest.mark.parametrize("slip", SLIPS, ids=lambda slip: slip[0].removeprefix(DENY))
def test_a_slip_is_found_with_its_line_and_fix(slip, slips_found):
    _, code, words = slip
    line = 2 + HELPERS.count("\n") + SLIPS.index(slip)
    [problem] = [problem for problem in slips_found if problem.line == line]
    assert problem.code == code
    assert words in str(problem)
    assert problem.file.endswith("rules.rego")


async def test_the_newer_form_of_not_is_read_like_the_older(tmp_path):
    lines = [
        "import future.keywords.not",
        f"{DENY} not input.args.sped",
        f"{DENY} not input.args.amount_cent > 1",
        f"{DENY} not {{ input.call.dry_run; input.args.ordr_id == 1 }}",
        f'{DENY} {{ not {REFUND}; input.args.query == "x"; not input.usage.party.day }}',
    ]
    problems = await check_rules(TOOLS, [write_rules(tmp_path, "\n".join(lines))])
    assert [(problem.line, problem.code) for problem in problems] == [(n, "unknown-field") for n in (3, 4, 5)]


@pytest.mark.parametrize(
    ("expression", "word"),
    [
        ({"terms": {"type": "or", "lhs": [], "rhs": []}}, "or"),
        ({"terms": {"type": "array", "value": [{"type": "lambda", "value": {}}]}}, "lambda"),
        ({"terms": {"type": "var", "value": "x"}, "unless": []}, "unless"),
    ],
)
def test_syntax_that_a_later_opa_may_add_is_refused(expression, word):
    module = {"rules": [{"body": [expression | {"location": {"row": 7}}]}]}
    [problem] = unknown_syntax("rules.rego", module)
    assert (problem.line, problem.code) == (7, "unknown-syntax")
    assert repr(word) in problem.message


async def test_a_set_may_hold_the_choices_of_several_tools(tmp_path):
    @tool(side_effect="write")
    def parcel_send(speed: Literal["post", "courier"]):
        """Sends a parcel."""

    write_rules(tmp_path, f'{DENY} {{ {REFUND}; input.args.speed in {{"fast", "courier"}} }}')
    assert await check_rules([*TOOLS, parcel_send], [tmp_path]) == []


@pytest.mark.parametrize(("tools", "agents"), [(TOOLS, AGENTS), (None, None)])
async def test_sound_rules_pass(tools, agents, tmp_path):
    write_rules(tmp_path, SOUND)
    (tmp_path / "data.yaml").write_text(DATA)
    (tmp_path / "money.rego").write_text("package lib.money\nlarge(x) if x > 9\nspare := 1\n")
    assert await check_rules(tools, [tmp_path], agents=agents) == []


async def test_without_a_catalog_only_the_catalog_goes_unchecked(tmp_path):
    write_rules(tmp_path, f'{DENY} {{ input.tool.name == "any"; input.args.any > 1; input.principal.rols }}')
    [problem] = await check_rules(None, [tmp_path])
    assert "input.principal.rols" in problem.message


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.rego", f"package rule\n{DENY} true", "wrong-package"),
        ("a.rego", f"package rules.payments\n{DENY} true", "wrong-package"),
        ("a.rego", "package counterfoil\npermitted if true", "wrong-package"),
        ("a.rego", "package system.authz\nallow if true", "wrong-package"),
        ("a.rego", "package rules\ndeny if input.amount == 1", "wrong-shape"),
        ("a.rego", 'package rules\ndeny[m] if m := "no"', "wrong-shape"),
        ("a.rego", 'package rules\ndeny[m] { m := "no" }', "does-not-compile"),
        ("a.rego", f"package rules\n{DENY} undefined_helper", "does-not-compile"),
        ("a.rego", "", "does-not-compile"),
        ("credit_test.rego", f"package rules\n{DENY} true", "not-loaded"),
        ("a.rego.txt", f"package rules\n{DENY} true", "not-loaded"),
        ("a.json", '{"limit": 1, "limit": 2}', "bad-data"),
        ("a.json", '{"limit": NaN}', "bad-data"),
        ("a.json", '{"rules": {"deny": []}}', "bad-data"),
        ("a.yaml", "limit: 1\nlimit: 2", "bad-data"),
        ("a.yaml", "- 1", "bad-data"),
    ],
)
async def test_a_file_that_would_not_work_as_meant_is_named(name, text, code, tmp_path):
    (write_rules(tmp_path, "") / name).write_text(text)
    problems = await check_rules(TOOLS, [tmp_path])
    assert {(problem.code, problem.file) for problem in problems} == {(code, str(tmp_path / name))}


async def test_two_data_files_cannot_set_the_same_value(tmp_path):
    for name in ("a.json", "b.yaml"):
        (write_rules(tmp_path, "") / name).write_text('{"limits": {"daily": 1}}')
    [problem] = await check_rules(TOOLS, [tmp_path])
    assert "data.limits.daily is also set" in problem.message


async def test_a_missing_or_empty_folder_is_not_taken_for_no_rules(tmp_path):
    assert [problem.code for problem in await check_rules(TOOLS, [tmp_path])] == ["no-rules"]
    assert [problem.code for problem in await check_rules(TOOLS, [tmp_path / "gone"])] == ["unreadable"]


async def test_a_problem_refuses_start_up_in_one_line(tmp_path):
    write_rules(tmp_path, f"{DENY} input.args.amount_cent > 1")
    with pytest.raises(SetupError, match=r"^[^\n]*rules.rego:2: .* Did you mean amount_cents\?$"):
        async with open_policy(TOOLS, [tmp_path], Settings()):
            pass


async def test_a_misspelt_agent_stops_the_worker_and_fails_the_check_but_a_sub_agent_is_known(tmp_path):
    write_rules(tmp_path, f'{DENY} input.run.agent in {{"refnds", "helper"}}')
    helper = Agent("helper", model=ScriptedModel(), description="Helps.")
    app = App(agents=[Agent("refunds", model=ScriptedModel(), tools=[helper])], policies=tmp_path)
    assert [f.reason for f in (await check(app)).findings if f.code == "unknown-agent"] == [
        "There is no agent 'refnds'."
    ]
    with pytest.raises(SetupError, match=r"Did you mean refunds\?$"):
        async with Stack(app):
            pass


async def test_each_of_500_tools_is_checked_against_its_own_arguments(tmp_path):
    def declare(n):
        def function(args, ctx): ...

        function.__annotations__["args"] = create_model(f"Args{n}", **{f"field_{n}": int})
        return tool(side_effect="read", name=f"tool_{n}", description="Reads.")(function)

    rules = [f'{DENY} {{ input.tool.name == "tool_{n}"; input.args.field_{n or 1} > 1 }}' for n in range(500)]
    write_rules(tmp_path, "\n".join(rules))
    [problem] = await check_rules([declare(n) for n in range(500)], [tmp_path])
    assert problem.message == "input.args.field_1 does not exist for tool_0."


@pytest.mark.parametrize("wrap", [lambda hook: hook, partial])
async def test_a_resource_is_checked_though_its_hook_names_a_type_that_is_not_imported(tmp_path, wrap):
    order = create_model("Order", customer=str)

    def load(args, ctx: "OnlyForTypeCheckers") -> order: ...  # noqa: F821

    @tool(side_effect="read")
    def order_get(order_id: str):
        """Reads."""

    order_get.resource(wrap(load))
    write_rules(tmp_path, f"{DENY} input.resource.custmer")
    assert [problem.fix for problem in await check_rules([order_get], [tmp_path])] == [
        "Did you mean customer?"
    ]


async def test_an_imported_schemas_optional_number_needs_its_absence_decided(tmp_path):
    """Where leaving the amount out means "all of it", a bare threshold would let the largest refund by."""
    properties = {"amount": {"type": "integer"}, "note": {"type": ["string", "null"]}}
    arguments = SimpleNamespace(schema={"type": "object", "properties": properties})
    imported = Tool(
        print, name="refund", description="", arguments=arguments, side_effect="write", options={}
    )
    write_rules(tmp_path, f'{DENY} input.args.amount > 100\n{DENY} input.args.note == "x"')
    assert [problem.code for problem in await check_rules([imported], [tmp_path])] == ["unguarded-comparison"]
    write_rules(
        tmp_path, f"{DENY} not small\nsmall if {{ is_number(input.args.amount); input.args.amount <= 100 }}"
    )
    assert await check_rules([imported], [tmp_path]) == []


async def test_users_own_tests_run_beside_the_base_policy_and_their_data(tmp_path):
    write_rules(tmp_path, f"{DENY} input.amount > data.limit")
    (tmp_path / "data.json").write_text('{"limit": 10.0}')
    tests = """\
        package rules_test
        test_denies if data.counterfoil.verdict == "deny" with input as {"amount": 11, "tool": {"roles": []}}
        test_wrong if count(data.rules.deny) == 1 with input as {"amount": 1}
    """
    (tmp_path / "rules_test.rego").write_text(dedent(tests))
    [problem] = await run_rule_tests([tmp_path])
    assert (problem.code, problem.file, problem.line) == ("test-failed", str(tmp_path / "rules_test.rego"), 3)
    (tmp_path / "rules_test.rego").write_text("package rules_test\ntest_x if nothing")
    assert [problem.code for problem in await run_rule_tests([tmp_path])] == ["does-not-compile"]
