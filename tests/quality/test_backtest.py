"""One history, recorded by the real stack, and many candidate rules put to it."""

import asyncio
import json
import random
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from counterfoil import Approval, Client, Principal, Refused, ToolError
from counterfoil.core.errors import SetupError
from counterfoil.quality.backtest import recorded
from counterfoil.quality.backtest.explain import explain
from counterfoil.quality.backtest.run import backtest
from counterfoil.quality.backtest.terms import Terms
from counterfoil.quality.backtest.usage import PastUsage
from counterfoil.settings import Settings
from counterfoil.testing import ScriptedModel, Stack, assert_backtest, call, task_of
from tests.quality import shop
from tests.support.bank import ANA, BO, SRE, Bank, rules

BANK = Bank()
TOOLS = [
    BANK.pay_tool(approval=Approval(above=5000, role="supervisor"), party="to"),
    BANK.pay_tool(name="salary_pay", audit="metadata"),
    shop.order_refund,
    shop.order_search,
    shop.order_get,
]
app = shop.app_with(*TOOLS)
RUNS = {
    "small": call("pay", cents=100),
    "medium": call("pay", cents=2000),
    "large": call("pay", cents=6000),
    "barred": call("pay", to="evil"),
    "private": call("salary_pay", cents=300),
    "sensitive": call("order_refund", order_id="ord_1", amount_cents=5, iban="DE89", dry_run=False),
    "invalid": call("pay", cents="many"),
}
MODEL = ScriptedModel(lambda prompt: RUNS[task_of(prompt)], "Done.")


def deny(condition):
    return f'deny contains {{"code": "barred", "message": "Barred."}} if {{ {condition} }}\n'


def ask(role, quorum, condition):
    return f'require_approval contains {{"role": "{role}", "quorum": {quorum}}} if {{ {condition} }}\n'


LIVE = deny('input.args.to == "evil"') + ask(
    "supervisor", 1, 'input.tool.name == "pay"; input.amount == 2000'
)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    live = rules(folder, LIVE)

    async def record():
        async with Stack(shop.app_with(*TOOLS, policies=live), model=MODEL, deps=[], home=folder) as stack:
            names = {}
            for task in RUNS:
                run = await stack.start(task, by=ANA)
                if (view := await run.wait()).status == "waiting":
                    await stack.client.approve(view.waiting[0].item_id, by=BO)
                names[(await run.result()).calls[0].id] = task
            calls = {task: id for id, task in names.items()}
            return SimpleNamespace(settings=stack.settings, live=live, names=names, calls=calls)

    return asyncio.run(record())


@pytest.fixture
async def client(history):
    async with await Client.open(history.settings) as client:
        yield client


@pytest.fixture
def changes(history, client, tmp_path):
    async def under(text):
        report = await backtest(client, app, rules(tmp_path, text))
        return sorted((history.names[change.call], change.kind) for change in report.changes)

    return under


PRIVATE = ("private", "not_judged")


async def test_the_live_rules_change_nothing(history, client):
    report = await assert_backtest(client, app, history.live, allow=["not_judged"])
    assert (report.decisions, [change.tool for change in report.changes]) == (8, ["salary_pay"])


async def test_a_candidate_that_misspells_an_agent_is_refused(changes):
    with pytest.raises(SetupError, match="Did you mean desk"):
        await changes(deny('input.run.agent == "dsk"'))


async def test_each_kind_of_change_is_listed_once_for_a_call(changes):
    candidate = deny('input.tool.name == "order_refund"') + ask("supervisor", 2, "input.amount == 6000")
    assert await changes(candidate) == [
        ("barred", "newly_allowed"),
        ("large", "more_approvals"),
        ("medium", "fewer_approvals"),
        PRIVATE,
        ("sensitive", "newly_denied"),
    ]


async def test_a_rule_that_would_void_the_votes_given_counts_as_more_approvals(changes):
    stricter = 'require_approval contains {"role": "supervisor", "verified": true} if input.amount == 6000\n'
    assert await changes(LIVE + stricter) == [("large", "more_approvals"), PRIVATE]


async def test_a_change_in_who_settles_a_lost_reply_is_listed(changes):
    cautious = 'on_uncertain := "person" if input.tool.name == "order_refund"\n'
    assert await changes(LIVE + cautious) == [PRIVATE, ("sensitive", "other_retries")]


async def test_a_rule_that_fails_on_real_input_is_a_fault(changes):
    broken = deny('input.tool.name == "pay"; 1 / (input.amount - 6000) > 1')
    assert await changes(LIVE + broken) == [("large", "fault"), PRIVATE]


async def test_a_concealed_value_blocks_a_verdict_only_if_the_rules_can_read_it(changes):
    assert ("private", "newly_denied") in await changes(deny('input.principal.id == "ana"'))
    for reading in ('input.args.iban == "DE89"', 'a := input; a.args.iban == "DE89"'):
        assert await changes(LIVE + deny(reading)) == [PRIVATE, ("sensitive", "not_judged")]


async def test_a_cap_that_the_live_rules_lack_is_judged_on_usage_from_the_ledger(changes):
    cap = deny('input.tool.name == "pay"; input.usage.party.day.amount + input.amount > 2100')
    assert await changes(LIVE + cap) == [("large", "newly_denied"), PRIVATE]


async def test_rebuilt_usage_equals_what_live_rules_were_told_and_erased_runs_are_named(
    tmp_path, database_url
):
    chance = random.Random(1)
    bank = Bank(None, None, ToolError("business_rule_failed", "No."), ToolError("rate_limited", "Wait."))
    model = ScriptedModel(
        lambda _: call("pay", to=chance.choice("aAb"), cents=chance.randint(1, 99)), "Done."
    )
    live = rules(tmp_path, deny("input.usage.tool.day.calls > 99"))
    paying = shop.app_with(bank.pay_tool(party="to"), policies=live)
    async with Stack(paying, model=model, database_url=database_url) as stack:
        client = stack.client
        for number in range(6):
            who = Principal(chance.choice(["ana", "Ana", "bo"]), tenant=[None, "north", "south"][number % 3])
            view = await (await stack.start(by=who)).result()
            if number == 3:
                await client.reverse(view.calls[0].id, by=SRE, reason="It bounced.")
                erased = view
        await client.erase(erased.id, by=SRE)
        usage = await client.db.read(lambda tx: PastUsage(tx, Terms(paying)))
        kept = [old for old in await client.db.read(lambda tx: recorded.page(tx, ("", 0), 99)) if old.input]
        rebuilt = [old.input | {"usage": {}} for old in kept]
        for old, input in zip(kept, rebuilt, strict=True):
            usage.fill(input, old.at, ["day"])
        assert rebuilt == [old.input for old in kept]
        assert max(input["usage"]["tool"]["day"]["calls"] for input in rebuilt) == 3
        usage.fill(later := kept[0].input | {"usage": {}}, kept[0].at + 7200, ["hour", "week"])
        assert [later["usage"]["tool"][window]["calls"] for window in ("hour", "week")] in ([0, 3], [0, 4])
        [change] = (await backtest(client, paying, live)).changes
        assert (change.call, change.why) == (erased.calls[0].id, "Its run has been erased.")


async def test_having_nothing_to_test_is_not_a_pass(history, client, tmp_path):
    with pytest.raises(Refused, match="earlier --since"):
        await backtest(client, app, history.live, since=datetime.now() + timedelta(days=1))
    async with await Client.open(Settings(home=tmp_path)) as empty:
        with pytest.raises(Refused, match="COUNTERFOIL_HOME"):
            await backtest(empty, app, history.live)


async def test_explain_names_the_rule_and_the_facts(history, client):
    [denied] = (await explain(client, history.calls["barred"], [history.live])).decisions
    assert [(rule.place, rule.rule) for rule in denied.rules] == [(f"{history.live}/rules.rego:3", "deny")]
    assert denied.facts["args"] == {"to": "evil", "cents": 100}
    text = str(await explain(client, history.calls["large"], [history.live]))
    for part in ("needs_approval (1 supervisor)", "require_approval, from the tool's contract", '"id":"bo"'):
        assert part in text


async def test_explain_does_not_blame_other_rules_or_show_what_is_concealed(history, client):
    report = await explain(client, history.calls["sensitive"], [])
    assert not report.passed and "give the ones in force then" in str(report)
    assert "DE89" not in report.model_dump_json()
    with pytest.raises(Refused, match=r"no recorded decision .* \(invalid_arguments\)"):
        await explain(client, history.calls["invalid"], [])


def test_the_commands_read_the_deployment(history, counterfoil, monkeypatch, tmp_path):
    monkeypatch.setenv("COUNTERFOIL_HOME", str(history.settings.home))
    monkeypatch.setenv("COUNTERFOIL_SECRET", history.settings.secret.get_secret_value())
    command = ["backtest", f"{__file__}:app", "--policies", rules(tmp_path, "")]
    code, out = counterfoil(*command)
    assert (code, out.splitlines()[-1]) == (1, "8 decisions: 1 newly_allowed, 1 fewer_approvals.")
    code, out = counterfoil(*command, "--allow", "newly_allowed", "--allow", "fewer_approvals", "--json")
    assert (code, json.loads(out)["counts"]["newly_allowed"]) == (0, 1)
    code, out = counterfoil("explain", history.calls["barred"], "--policies", history.live)
    assert code == 0 and 'rules.rego:3  deny contains {"code": "barred"' in out
    code, out = counterfoil("eval", "--from-run", history.calls["private"].partition("~")[0])
    assert code == 0 and "calls: [salary_pay]" in out and "cents" not in out
    code, out = counterfoil("eval", "--from-run", history.calls["private"].partition("~")[0], "--json")
    assert json.loads(out)["cases"][0]["calls"] == ["salary_pay"]


def test_since_is_in_utc_wherever_the_command_is_run(history, counterfoil, monkeypatch, request):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("COUNTERFOIL_HOME", str(history.settings.home))
        patch.setenv("COUNTERFOIL_SECRET", history.settings.secret.get_secret_value())
        patch.setenv("TZ", "WEST+10")
        time.tzset()
        since = f"{datetime.now(UTC) - timedelta(hours=5):%F %T}"
        _, out = counterfoil("backtest", f"{__file__}:app", "--policies", history.live, "--since", since)
    assert "8 decisions" in out
