"""The supervised OPA, reloads and the shadow policy."""

import asyncio
import os
import signal

import httpx
import pytest

from counterfoil.core.decision import PolicyFault
from counterfoil.policies import server
from counterfoil.programs import Child
from tests.policies.support import DENY, call, until, verdicts, write_rules


@pytest.fixture(autouse=True)
async def started(monkeypatch):
    """The OPA processes that the test starts. None may outlive its policy."""
    children, start = [], Child.start

    async def note(*args, **options):
        children.append(await start(*args, **options))
        return children[-1]

    monkeypatch.setattr(Child, "start", note)
    yield children
    assert not any(child.running for child in children)


def freeze(child):
    os.kill(child.pid, signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)  # it can still answer until every thread has stopped


async def test_nobody_can_write_to_the_supervised_opa_or_ask_it_without_the_token(policy_of):
    policy = await policy_of(f"{DENY} true")
    assert policy._opa.url.startswith("http://127.0.0.1:")
    async with httpx.AsyncClient(base_url=policy._opa.url, trust_env=False) as http:
        for headers in ({}, {"Authorization": "Bearer guess"}, policy._opa.headers):
            assert (await http.put("/v1/policies/x", content="package x", headers=headers)).status_code == 401
            assert (await http.put("/v1/data/counterfoil/x", json=1, headers=headers)).status_code == 401
            assert (await http.get("/v1/policies", headers=headers)).status_code == 401
        assert (await http.post("/v1/data/counterfoil/about")).status_code == 401
    assert await verdicts(policy, call()) == ["deny"]


async def test_rules_cannot_read_the_workers_environment(policy_of, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "hush")
    assert await verdicts(await policy_of(f"{DENY} opa.runtime().env.BANK_KEY"), call()) == ["allow"]


async def test_an_opa_that_dies_is_a_passing_fault_and_comes_back_with_its_rules(policy_of, started):
    policy = await policy_of(f"{DENY} true")
    freeze(started[0])
    asked = asyncio.create_task(policy.decide(call()))
    await until(lambda: policy._opa.asking)
    os.kill(started[0].pid, signal.SIGKILL)
    with pytest.raises(PolicyFault) as fault:
        await asked
    assert fault.value.transient
    await until(policy.healthy)
    assert await verdicts(policy, call()) == ["deny"]


async def test_an_opa_that_freezes_is_replaced(policy_of, started, monkeypatch):
    monkeypatch.setattr(server, "PING_SECONDS", 0.05)
    policy = await policy_of(f"{DENY} true")
    with monkeypatch.context() as impatient:
        impatient.setattr(server, "FROZEN_SECONDS", 1)
        freeze(started[0])
        await until(lambda: not started[0].running)
    await until(policy.healthy)
    assert await verdicts(policy, call()) == ["deny"]


async def test_an_edit_comes_into_force_and_a_broken_one_does_not(policy_of, folder, caplog):
    policy = await policy_of(f"{DENY} input.amount == 1")
    first = policy.revision
    write_rules(folder, f"{DENY} input.amount == 2")
    await until(lambda: policy.revision != first)
    assert await verdicts(policy, call(1), call(2)) == ["allow", "deny"]

    second = policy.revision
    write_rules(folder, f"{DENY} input.amont == 3")
    await until(lambda: "input.amont" in (policy.reload_error or ""))
    assert (caplog.records[-1].msg, caplog.records[-1].policy) == ("policy_reload_refused", second)
    (folder / "rules.rego").unlink()
    await until(lambda: "no .rego file" in policy.reload_error)
    assert (policy.revision, await verdicts(policy, call(2))) == (second, ["deny"])

    caplog.set_level("INFO", "counterfoil.policy")
    write_rules(folder, f"{DENY} input.amount == 2")
    await until(lambda: not policy.stale)
    assert (policy.revision, caplog.records[-1].msg) == (second, "policy_reloaded")


async def test_an_edit_to_data_comes_into_force(policy_of, folder):
    (write_rules(folder, "") / "cap.json").write_text('{"cap": 100}')
    policy = await policy_of(f"{DENY} input.amount > data.cap")
    first = policy.revision
    (folder / "cap.json").write_text('{"cap": 10}')
    await until(lambda: policy.revision != first)
    assert await verdicts(policy, call(50)) == ["deny"]


async def test_a_reload_drops_no_question_and_lets_no_input_dodge_a_new_limit(policy_of, folder, started):
    policy = await policy_of("")
    first, stale = policy.revision, call(windows=policy.usage_windows)

    async def keep_asking():
        with pytest.raises(PolicyFault, match="usage by day"):
            while True:
                assert (await policy.decide(stale)).revision == first

    askers = asyncio.gather(*(keep_asking() for _ in range(4)))
    write_rules(folder, f"{DENY} input.usage.tool.day.calls >= 0")
    await askers
    assert await verdicts(policy, call(windows=policy.usage_windows)) == ["deny"]
    await until(lambda: not started[0].running)


async def test_the_shadow_policy_reports_only_differences_and_changes_nothing(policy_of, tmp_path):
    rules = f"{DENY} input.amount + input.usage.tool.week.amount == 2\n{DENY} 1 / (input.amount - 3) > 9"
    policy = await policy_of("", shadow_policies=write_rules(tmp_path / "candidate", rules))
    seen = []

    def note(input, live, candidate):
        seen.append((input["amount"], live.verdict, getattr(candidate, "verdict", "fault")))
        raise RuntimeError("a listener's own fault")

    policy.on_shadow_difference = note
    inputs = [call(amount, windows=policy.usage_windows) for amount in (1, 2, 3, 4, 2)]
    assert await verdicts(policy, *inputs) == ["allow"] * 5
    await until(lambda: len(seen) == 3)
    assert seen == [(2, "allow", "deny"), (3, "allow", "fault"), (2, "allow", "deny")]


async def test_a_frozen_shadow_holds_nothing_up_and_its_log_quotes_no_argument(
    policy_of, tmp_path, started, caplog
):
    rules = 'deny contains {"code": "x", "message": input.args.order_id}'
    policy = await policy_of("", shadow_policies=write_rules(tmp_path / "candidate", rules))
    freeze(started[1])
    assert await verdicts(policy, call(), call()) == ["allow", "allow"]
    assert "shadow" not in caplog.text
    os.kill(started[1].pid, signal.SIGCONT)
    await until(lambda: "shadow_differs" in caplog.text)
    logged = str([vars(record) for record in caplog.records])
    assert "deny, differing in" in logged and "ord_1" not in logged


async def test_a_broken_shadow_policy_does_not_stop_the_live_one(policy_of, tmp_path, caplog):
    policy = await policy_of("", shadow_policies=write_rules(tmp_path / "candidate", "denny := 1"))
    assert "shadow_policy_off" in caplog.text
    assert await verdicts(policy, call()) == ["allow"]
