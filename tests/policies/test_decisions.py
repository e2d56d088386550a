"""Decisions from a real OPA. The base policy's finer points are tested in Rego, beside it."""

import asyncio
from pathlib import Path

import pytest

from counterfoil.core.decision import Plan, PolicyFault, Requirement, Visibility
from counterfoil.core.principal import Principal
from counterfoil.policies.input import WINDOW_SECONDS
from tests.policies.support import DENY, call, order_search, person, verdicts, write_rules

ALL = set(WINDOW_SECONDS)


async def test_the_contract_alone_gives_a_whole_decision(policy_of):
    policy = await policy_of()
    decision = await policy.decide(call(5001))
    assert (decision.verdict, decision.revision) == ("needs_approval", policy.revision)
    assert decision.requirements == (
        Requirement(
            role="supervisor",
            quorum=1,
            reasons=("amount_cents is over 5000.",),
            expires=7 * 86400,
            remind_every=86400,
        ),
    )
    assert decision.plan == Plan(
        max_attempts=5,
        backoff_initial=0.5,
        backoff_max=30,
        on_uncertain="resend",
        on_exhausted="fail",
        resolver_roles=("operator",),
    )
    approved = call(5001, approvals=[person("bo", role="supervisor")])
    assert await verdicts(policy, call(5000), approved) == ["allow", "allow"]
    assert policy.usage_windows == set()
    assert await policy.healthy()


async def test_a_rego_file_alone_changes_verdict_approvals_retries_and_uncertain_handling(policy_of):
    policy = await policy_of(f"""
        {DENY} input.amount == 1
        require_approval contains {{"role": "finance", "quorum": 2}} if input.amount == 2
        max_attempts := 9
        backoff_initial := 2
        on_exhausted := "park"
        on_uncertain := "person"
        resolver_roles contains "treasury"
    """)
    assert await verdicts(policy, call(1), call(2), call(3)) == ["deny", "needs_approval", "allow"]
    decision = await policy.decide(call(2))
    assert [(need.role, need.quorum) for need in decision.requirements] == [("finance", 2)]
    assert decision.plan == Plan(
        max_attempts=9,
        backoff_initial=2,
        backoff_max=30,
        on_uncertain="person",
        on_exhausted="park",
        resolver_roles=("operator", "treasury"),
    )


async def test_no_amount_slips_under_a_threshold(policy_of):
    """OPA holds that 50000.0 <= 5000.0, null <= 5000 and true <= 5000."""
    policy = await policy_of()
    missing = call()
    del missing["amount"]
    amounts = [50000.0, 5000.5, 1e30, -50000, None, True, False, "1", [], {}]
    assert set(await verdicts(policy, missing, *map(call, amounts))) == {"needs_approval"}
    assert set(await verdicts(policy, *map(call, [5000.0, 500.0, 0.0, 0.5, -5000, 1e-10]))) == {"allow"}


@pytest.mark.parametrize(("name", "text"), [("a.json", '{"cap": 5000.0}'), ("a.yaml", "cap: 5000.00")])
async def test_whole_numbers_in_data_files_compare_rightly(name, text, policy_of, folder):
    (write_rules(folder, "") / name).write_text(text)
    policy = await policy_of(f"{DENY} input.amount >= data.cap")
    assert await verdicts(policy, call(5), call(50.0), call(50000.0)) == ["allow", "allow", "deny"]


async def test_whole_numbers_that_rules_compute_compare_rightly(policy_of):
    policy = await policy_of(f"{DENY} input.amount * 0.5 + sum([0.5, 0.5]) == 5")
    assert await verdicts(policy, call(8), call(98), call(998)) == ["deny", "allow", "allow"]


async def test_files_as_windows_saves_them_work(policy_of, folder):
    write_rules(folder, "")
    for name, text in {
        "a.rego": f"package rules\n{DENY} input.amount > data.cap\n",
        "a.yaml": "cap: 5\n",
    }.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert await verdicts(await policy_of(""), call(5), call(6)) == ["allow", "deny"]


def computed(text):
    """A result that the start-up check cannot see into."""
    return f"json.unmarshal(`{text}`)"


MALFORMED = {
    "deny contains " + computed('"1"'): "a deny entry must be an object",
    "deny contains " + computed('{"code": 1, "message": "y"}'): "deny.code must be text",
    "deny contains " + computed('{"code": "x"}'): "both code and message",
    "require_approval contains " + computed('{"role": "x", "quorom": 2}'): "unknown key quorom",
    "require_approval contains " + computed('{"role": "x", "quorum": "2"}'): "quorum must be a whole number",
    "require_approval contains " + computed('{"role": "x", "exclude": "bo"}'): "exclude must be a list",
    "require_approval contains " + computed('{"quorum": 2}'): "a role or a reason",
    "require_approval contains " + computed('{"role": "x", "escalate_to": "y"}'): "go together",
    "max_attempts := " + computed("0"): "max_attempts must be",
    "on_uncertain := " + computed('"ask"'): "on_uncertain must be",
    "resolver_roles contains " + computed("1"): "resolver_roles must be",
    'deny contains {"code": "x", "message": time.weekday(time.parse_rfc3339_ns(input.args.order_id))}': (
        "rules.rego:13: time.parse_rfc3339_ns"
    ),
    "backoff_max := input.args[_]": "multiple outputs",
}


async def test_a_malformed_or_failing_rule_is_a_lasting_fault_that_quotes_no_argument(policy_of):
    policy = await policy_of("\n".join(f"{rule} if input.amount == {n}" for n, rule in enumerate(MALFORMED)))
    for amount, words in enumerate(MALFORMED.values()):
        with pytest.raises(PolicyFault, match=words) as fault:
            await policy.decide(call(amount))
        assert not fault.value.transient
        assert "ord_1" not in str(fault.value)
    assert await verdicts(policy, call(100)) == ["allow"]


@pytest.mark.parametrize("input", [{}, call() | {"tool": {}}, call() | {"amount": float("nan")}])
async def test_an_input_without_an_answer_is_a_lasting_fault(input, policy_of):
    with pytest.raises(PolicyFault) as fault:
        await (await policy_of()).decide(input)
    assert not fault.value.transient


@pytest.mark.parametrize(
    ("rules", "windows"),
    [
        (f"{DENY} input.amount > 1", set()),
        (f'{DENY} input.usage.tool.day.amount > input["usage"][_]["hour"].calls', {"day", "hour"}),
        (f"import input.usage.tool.week as w\n{DENY} w.calls > 1", {"week"}),
        ('deny contains {"code": "x", "message": $"{input.usage.tool.month}"}', {"month"}),
        (f"{DENY} input.usage.tool[_].calls > 1", ALL),
        (f"{DENY} {{ all := input; all.usage.tool.day.calls > 1 }}", ALL),
        (f"import input as i\n{DENY} i.usage.tool.day.calls > 1", ALL),
        (f"{DENY} input[_].tool.day", ALL),
        (f'{DENY} object.get(input, ["usage", "tool", "day", "calls"], 0) > 1', ALL),
    ],
)
async def test_usage_windows_cover_all_that_the_rules_can_read(rules, windows, policy_of):
    assert (await policy_of(rules)).usage_windows == windows


async def test_no_decision_on_a_write_stands_without_the_usage_that_the_rules_read(policy_of):
    policy = await policy_of(f"{DENY} input.usage.tool.day.calls > 1")
    for input in (call(windows=["hour"]), call(usage={}), call(party="acme")):
        with pytest.raises(PolicyFault, match="day") as fault:
            await policy.decide(input)
        assert fault.value.transient
    assert await verdicts(policy, call(windows=["day"]), call(tool=order_search, usage={})) == ["allow"] * 2


async def test_rules_widen_and_narrow_what_a_person_sees_but_not_past_their_tenant(policy_of):
    policy = await policy_of("""
        see_everything if "chief" in input.principal.roles
        see_everything := false if input.principal.via == "asserted"
        see_agents contains "refunds" if "clerk" in input.principal.roles
        see_tenant := "acme" if input.principal.id == "temp"
    """)

    async def sees(*roles, id="ana", via="oidc", tenant=None):
        return await policy.visibility(Principal(id, roles, via=via, tenant=tenant))

    assert await sees() == Visibility(everything=False, agents=(), tenant=None)
    assert await sees("auditor", tenant="zed") == Visibility(everything=True, agents=(), tenant="zed")
    assert await sees("clerk", id="temp") == Visibility(everything=False, agents=("refunds",), tenant="acme")
    assert (await sees(id="temp", tenant="zed")).tenant == "zed"
    assert (await sees("chief")).everything
    assert not (await sees("operator", via="asserted")).everything


async def test_explain_names_the_rules_that_fired_and_no_others(policy_of, folder):
    long_name = "refunds_" * 12 + ".rego"
    write_rules(folder, "max_attempts := 2", long_name)
    policy = await policy_of(f"{DENY} input.amount == 1\n{DENY} input.amount > 10")
    explanation = await policy.explain(call(6000))
    assert explanation.decision == await policy.decide(call(6000))
    *own, base = explanation.fired
    assert [(rule.rule, rule.file, rule.line) for rule in own] == [
        ("max_attempts", str(folder / long_name), 2),
        ("deny", str(folder / "rules.rego"), 3),
    ]
    assert (base.base, base.rule) == (True, "require_approval")
    assert "input.tool.approval" in Path(base.file).read_text().splitlines()[base.line]


async def test_many_inputs_get_the_answers_they_would_get_alone(policy_of):
    policy = await policy_of(f"{DENY} 1000 / input.amount == 1\nmax_attempts := 1 - 1 if input.amount == 500")
    inputs = [*(call(amount * 50) for amount in range(450)), {}]
    many = await policy.decide_many(inputs)
    alone = await asyncio.gather(*map(policy.decide, inputs), return_exceptions=True)
    assert [n for n, outcome in enumerate(many) if isinstance(outcome, PolicyFault)] == [0, 10, 450]
    assert [isinstance(it, PolicyFault) or it for it in many] == [
        isinstance(it, PolicyFault) or it for it in alone
    ]
    assert await policy.decide_many([]) == []
