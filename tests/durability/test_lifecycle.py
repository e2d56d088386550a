"""The rules of a call's life, on their own. `test_walks.py` takes the whole gate through them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from counterfoil.core import lifecycle
from counterfoil.core.calls import Attempt, Lookup, State, new_call
from counterfoil.core.decision import Plan
from counterfoil.core.lifecycle import NO_REPLY, TABLE, Event, Outcome, Situation, Step
from tests.simulation.bank import KEY_LIFETIME, LATE_WINDOW, TIMEOUT
from tests.simulation.tools import pay

START = 1000.0
STORED_500 = Outcome("unknown", NO_REPLY, may_land_later=True)


def sent(retry, **changes):
    """A write whose first attempt has just begun, and its contract."""
    contract = replace(pay(retry, reconciler=retry == "reconcile").contract, **changes)
    call = new_call("r", 1, 1, "pay").model_copy(update={"writes": True, "proposed_at": START})
    call.plan = Plan(
        max_attempts=4,
        backoff_initial=0.5,
        backoff_max=4,
        on_uncertain="reconcile" if retry == "reconcile" else "resend",
        on_exhausted="fail",
        resolver_roles=(),
    )
    send(call, retry)
    return call, contract


def send(call, retry):
    terms = {"contract": "", "retry": retry, "late_window": LATE_WINDOW, "key_lifetime": KEY_LIFETIME}
    token = str(len(call.attempts))
    lifecycle.begin(call, Attempt(token=token, worker="w", started=START, deadline=START + TIMEOUT, **terms))


def lost_reply(retry, **changes):
    call, contract = sent(retry, **changes)
    lifecycle.finish(call, call.attempts[0], Outcome("unknown", NO_REPLY), START)
    return call, contract


def at(now, contract, restored_at=0):
    """The situation at a time when the worker is alive."""
    return Situation(now, contract, False, {"w": now}, restored_at)


def test_the_table_never_sends_from_an_ending_and_only_a_reversal_takes_an_effect_back():
    assert TABLE.keys() == set(State)
    senders = {state for state, moves in TABLE.items() if Event.SEND in moves}
    assert senders == {State.PROPOSED, State.AWAITING_APPROVAL, State.RETRYING, State.UNCERTAIN}
    assert TABLE[State.SUCCEEDED] == TABLE[State.PARTIAL] == {Event.REVERSE: State.REVERSED}
    assert TABLE[State.REVERSED] == {Event.SETTLE: State.SUCCEEDED}


def test_a_long_late_window_costs_few_look_ups():
    call, contract = lost_reply("reconcile", late_window=timedelta(days=1))
    now = START
    while call.state is State.UNCERTAIN:
        now = max(now, lifecycle.next_step(call, at(now, contract))[1])
        lifecycle.learn(call, Lookup(began=now, attempts=1, finding="not_applied"), at(now, contract))
    assert now == START + TIMEOUT + 86400
    assert len(call.lookups) < 60


def test_a_refusal_does_not_at_once_fail_an_assumed_attempt_which_may_stand_for_several():
    call, contract = sent("reconcile")
    lifecycle.assume(call, call.attempts[0], START)
    for pause, state in [(0, State.UNCERTAIN), (TIMEOUT + LATE_WINDOW, State.FAILED)]:
        lookup = Lookup(began=START + pause, attempts=1, finding="declined")
        lifecycle.learn(call, lookup, at(START, contract))
        assert call.state is state


@pytest.mark.parametrize(
    ("first", "then"),
    [(Outcome("unknown", NO_REPLY), Step.ASK_PERSON), (STORED_500, Step.DONE)],
    ids=["after a lost reply", "when every attempt got it"],
)
def test_a_refusal_ends_a_stored_500_only_if_it_cannot_be_another_attempts(first, then):
    call, contract = sent("idempotent_with_key", hooks=("reconcile",))
    lifecycle.finish(call, call.attempts[0], first, START)
    send(call, "idempotent_with_key")
    lifecycle.finish(call, call.attempts[1], STORED_500, START)
    later = at(START + KEY_LIFETIME, contract)
    lifecycle.learn(call, Lookup(began=later.now, attempts=2, finding="declined"), later)
    assert lifecycle.next_step(call, later)[0] is then


def test_a_function_that_stays_blocked_goes_to_a_person_and_is_never_resent():
    call, contract = sent("idempotent_with_key")
    now = START + TIMEOUT + 1
    lifecycle.finish(call, call.attempts[0], Outcome("unknown", NO_REPLY, exited=False), now)
    assert lifecycle.next_step(call, at(now, contract))[0] is Step.WATCH
    assert lifecycle.next_step(call, at(now + lifecycle.BLOCKED_LIMIT, contract))[0] is Step.ASK_PERSON


def test_a_resend_that_lands_after_its_key_is_forgotten_is_reported():
    call, _ = lost_reply("idempotent_with_key")
    send(call, "idempotent_with_key")
    said = lifecycle.finish(call, call.attempts[1], Outcome("succeeded"), START + KEY_LIFETIME + 1)
    assert "duplicate" in said


def test_a_forgotten_resend_is_given_todays_timeout_if_that_is_longer():
    call, contract = lost_reply("reconcile", timeout=timedelta(seconds=300))
    assert lifecycle.settles_at(call, at(START, contract, restored_at=START)) == START + 300 + LATE_WINDOW
