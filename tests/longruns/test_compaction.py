import json
from itertools import pairwise

import pytest

from counterfoil import ask_user
from counterfoil.core.conversation import ContextOverflow
from counterfoil.testing import Stack, call, last_results
from tests.longruns.kit import fetch, item_of, text_of, tokens, totals, watched
from tests.support.bank import ANA, SRE, Bank, pay


def paying(turns, a_turn=1, size=1000):
    def respond(prompt):
        first = (prompt.turn - 1) * a_turn + 1
        payments = [pay(cents=n) for n in range(first, first + a_turn)]
        return [call("fetch", size=size), *payments] if prompt.turn <= turns else "Done."

    return respond


def visible_payments(prompt):
    return [
        json.loads(c.arguments)["cents"] for t in prompt.history for c in t.reply.calls if c.tool == "pay"
    ]


async def test_nothing_is_dropped_while_the_window_is_unknown():
    app, prompts = watched(lambda p: call("fetch", size=30_000) if p.turn < 6 else "Done.", [fetch])
    async with Stack(app) as stack:
        await (await stack.start()).result()
    assert (prompts[-1].preface, len(prompts[-1].history)) == ("", 5)


async def test_the_window_is_never_passed_and_no_write_is_forgotten(database_url):
    bank = Bank()
    app, prompts = watched(
        paying(16, size=2000), [fetch, bank.pay_tool()], context_window=6000, instructions="i" * 4000
    )
    async with Stack(app, database_url=database_url) as stack:
        await (await stack.start("The task.")).result()
    assert max(map(tokens, prompts)) <= 6000 * 0.8
    for prompt in prompts:
        listed = [
            json.loads(line)["args"]["cents"] for line in prompt.preface.splitlines() if line[:1] == "{"
        ]
        assert listed + visible_payments(prompt) == list(range(1, prompt.turn))
        assert "The task." in text_of(prompt)
        assert all(len(turn.results) == len(turn.reply.calls) for turn in prompt.history)
    # Between its few big steps, each prompt goes on from the one before, as a provider's cache needs.
    steps = [(a, b) for a, b in pairwise(prompts) if a.preface != b.preface]
    assert 1 <= len(steps) <= 3
    assert all(
        list(b.history[:-1]) == list(a.history) for a, b in pairwise(prompts) if a.preface == b.preface
    )


async def test_writes_that_cannot_all_fit_have_exact_totals_and_can_be_read():
    bank, read = Bank(), []

    def respond(prompt):
        if prompt.turn <= 6:
            return paying(6, a_turn=8, size=1500)(prompt)
        if prompt.turn == 7:
            return call("result_read", call_id="writes")
        page = last_results(prompt)[0]["result"]
        read.extend(write["args"]["cents"] for write in page["writes"])
        return (
            call("result_read", call_id="writes", offset=page["next_offset"])
            if "next_offset" in page
            else "."
        )

    app, prompts = watched(respond, [fetch, bank.pay_tool()], context_window=2500)
    async with Stack(app) as stack:
        await (await stack.start()).result()
    assert read == [payment["cents"] for payment in bank.payments] == list(range(1, 49))
    assert max(map(tokens, prompts)) <= 2500
    last = prompts[-1]
    assert totals(last) == {"pay": {"succeeded": {"calls": 48, "amount": sum(range(1, 49))}}}
    assert 'call_id "writes"' in last.preface
    assert '"cents":48' in last.preface
    assert '"cents":1}' not in last.preface


async def test_what_the_requester_said_survives_and_every_worker_builds_the_same_prompt():
    bank, long = Bank(), "Also: " + "never on Sundays. " * 100

    def respond(prompt):
        steps = {1: pay(cents=5), 2: call("ask_user", question="Which account?"), 3: "Noted.", 4: "Noted."}
        steps |= {9: "Resting.", 14: call("result_read", call_id="said/1"), 15: "Done."}
        return steps.get(prompt.turn, call("fetch", size=2500))

    app, prompts = watched(respond, [fetch, bank.pay_tool(), ask_user], context_window=3000)
    async with Stack(app) as stack:
        run, client = await stack.start("The task.", by=ANA), stack.client
        await client.answer((await item_of(stack, run, "question")).id, "The blue one.", by=ANA)
        await run.result()
        await (await client.message(run.id, long, by=ANA)).result()
        view = await (await client.message(run.id, "Mind the cap.", by=ANA)).result()
        await stack.start_worker()
        await client.reverse(view.calls[0].id, by=SRE, reason="It bounced.")
        view = await (await client.message(run.id, "Go on.", by=ANA)).result()
    before, after, last = prompts[8], prompts[9], prompts[-1]
    assert before.preface
    assert after.preface == before.preface
    assert [t.results for t in after.history[:-1]] == [t.results for t in before.history]
    assert last.preface.startswith("The task.")
    assert "Mind the cap." in last.preface
    assert 'call_id "said/1"' in last.preface
    assert "The blue one." in view.calls[-1].result["text"]
    assert "Also: never on Sundays." in view.calls[-1].result["text"]
    assert totals(before) == {"pay": {"succeeded": {"calls": 1, "amount": 5}}}
    assert totals(last) == {"pay": {"reversed": {"calls": 1, "amount": 5}}}


async def test_a_compaction_that_was_given_up_does_not_block_the_next():
    """The instructions fill the window, and at first the preface is longer than what it replaces."""
    app, prompts = watched(lambda prompt: "Yes.", [], instructions="x" * 3300, context_window=1000)
    async with Stack(app) as stack:
        run = await stack.start(by=ANA)
        await run.result()
        for text in ["a" * 260, *["b" * 120] * 9]:
            assert (await (await stack.client.message(run.id, text, by=ANA)).wait()).status == "completed"
    assert '"said/1"' in prompts[-1].preface


async def test_a_turn_larger_than_the_window_keeps_each_call_with_a_shorter_result():
    def respond(prompt):
        if prompt.turn == 1:
            return [call("fetch", size=20_000, fill=fill) for fill in "abc"] + [call("fetch", size=3)]
        if prompt.turn == 2:
            cut = last_results(prompt)[1]
            return call("result_read", call_id=cut["call_id"], offset=cut["next_offset"])
        return "Done."

    app, prompts = watched(respond, [fetch], context_window=3000)
    async with Stack(app) as stack:
        await (await stack.start()).result()
    assert max(map(tokens, prompts)) <= 3000
    assert [told.get("truncated") for told in last_results(prompts[1])] == [True, True, True, None]
    assert last_results(prompts[2])[0]["result"]["text"].startswith("bbbb")


async def test_a_turn_that_no_cutting_would_fit_is_left_to_be_read():
    steps = {1: [call("fetch", size=2000 + n) for n in range(30)]}
    app, prompts = watched(lambda prompt: steps.get(prompt.turn, "Done."), [fetch], context_window=2000)
    async with Stack(app) as stack:
        view = await (await stack.start("The task.")).result()
    assert tokens(prompts[1]) <= 2000
    assert prompts[1].preface.startswith("The task.")
    assert f"{view.calls[0].id} to {view.calls[-1].id}" in prompts[1].preface


@pytest.mark.parametrize("size", [2000, 30_000])
async def test_a_providers_overflow_compacts_and_the_run_goes_on(size):
    bank = Bank()
    respond = lambda p: ContextOverflow("Too long.") if tokens(p) > 2500 else paying(8, size=size)(p)  # noqa: E731
    app, prompts = watched(respond, [fetch, bank.pay_tool()])
    async with Stack(app) as stack:
        view = await (await stack.start()).wait()
    assert view.status == "completed"
    assert totals(prompts[-1])["pay"]["succeeded"]["calls"] + len(visible_payments(prompts[-1])) == 8
    assert len(bank.payments) == 8


async def test_a_provider_that_always_overflows_gets_few_requests_and_then_a_person():
    app, prompts = watched(
        lambda p: call("fetch", size=30_000) if p.turn < 5 else ContextOverflow("No."), [fetch]
    )
    async with Stack(app) as stack:
        item = await item_of(stack, await stack.start(), "stuck")
    assert "cannot be made smaller" in item.why
    assert 2 <= len(prompts) - 4 <= 6
