"""Seeded walks through the lifecycle, against a simulated back end whose books are checked at every step."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta

import pytest

from counterfoil.core import lifecycle
from counterfoil.core.calls import Attempt, Call, Lookup, State
from counterfoil.core.contract import Contract
from counterfoil.core.decision import Plan
from counterfoil.core.failures import Code, Failure
from counterfoil.core.lifecycle import NO_REPLY, TABLE, Event, Outcome, Situation, Step

TIMEOUT, LATE_WINDOW, KEY_LIFETIME = 2, 5, 40
MODES = {"idempotent": "resend", "idempotent_with_key": "resend", "reconcile": "reconcile", "never": "person"}
REFUSALS = ("refused", "declined")  # the back end keeps a record of the second kind
BUSY = Failure(code=Code.RATE_LIMITED, message="Later.", retryable=True)
NO = Failure(code=Code.BUSINESS_RULE_FAILED, message="No.")
HALF = Failure(code=Code.DEPENDENCY_UNAVAILABLE, message="Only the first step was done.")


def contract_for(retry, reconciler):
    return Contract(
        name="pay",
        side_effect="financial",
        retry=retry,
        approval=(),
        timeout=timedelta(seconds=TIMEOUT),
        late_window=timedelta(seconds=LATE_WINDOW),
        key_lifetime=timedelta(seconds=KEY_LIFETIME),
        hooks=("reconcile",) if retry == "reconcile" or (reconciler and retry != "never") else (),
    )


@dataclass
class Request:
    attempt: Attempt
    fate: str = "on its way"  # then: applied, dropped, or one of the refusals
    over: float | None = None  # when its function exited or its worker died
    half: bool = False  # its reply says that only some steps were done


class World:
    """One call. The back end keeps to the contract of each attempt, and is otherwise at its worst."""

    def __init__(self, dice, retry, *, deploys=False, restores=False):
        self.dice, self.now, self.stopping, self.seen = dice, 1000.0, False, Counter()
        self.contract = contract_for(retry, dice.random() < 0.5)
        self.call = Call(
            id="r~1.1", run_id="r", thread="r", turn=1, number=1, tool="pay", proposed_at=1000, writes=True
        )
        self.requests, self.lookups, self.pulses = [], [], {}
        self.effects, self.half, self.key_until = 0, False, 0
        self.backup, self.doubted, self.restored_at = None, False, 0
        if restores and dice.random() < 0.5:
            self.back_up()
        self.moves = [self.step] * 6 + [self.wait] * 3 + [self.arrive, self.exit, self.answer] * 2
        self.moves += [self.time_out, self.crash, self.resolve, self.cancel] + [self.deploy] * deploys
        self.moves += [self.back_up, self.restore] * restores

    @property
    def situation(self):
        alive = {r.attempt.worker: self.now for r in self.requests}
        return Situation(self.now, self.contract, self.stopping, alive | self.pulses, self.restored_at)

    def pick(self, condition):
        chosen = [request for request in self.requests if condition(request)]
        return self.dice.choice(chosen) if chosen else None

    def step(self):
        """What a worker does."""
        call = self.call
        step, at = lifecycle.next_step(call, self.situation)
        if at > self.now:
            return
        self.seen[step] += 1
        if self.doubted and step in (Step.SEND, Step.STOP, Step.RUN_OUT):
            self.assume(self.contract.retry if step is Step.SEND else "never")
        elif step is Step.SEND:
            self.send()
        elif step is Step.GIVE_UP:
            lifecycle.finish(call, call.attempts[-1], Outcome("unknown", NO_REPLY, exited=False), self.now)
        elif step is Step.LOOK_UP:
            finding = self.dice.choice(["no_answer", *[self.finding()] * 4])
            self.lookups.append(Lookup(began=self.now, attempts=len(call.attempts), finding=finding))
        elif step in (Step.STOP, Step.RUN_OUT):
            lifecycle.move(call, Event.FAIL if call.attempts else Event.REFUSE)

    def finding(self):
        """A reconciler has no word for half. It cannot tell which attempt a refusal was of."""
        if self.effects:
            return "no_answer" if self.half else "found"
        return "declined" if any(r.fate == "declined" for r in self.requests) else "not_applied"

    def send(self):
        assert not self.stopping, "sent after a cancel"
        assert all(r.over or r.fate in REFUSALS for r in self.requests), "sent while an attempt was running"
        self.requests.append(Request(self.begin(self.contract.retry, str(len(self.requests)))))

    def assume(self, retry):
        """The first thing that would send or end a restored call stands for what was forgotten."""
        lifecycle.assume(self.call, self.begin(retry, "assumed"), self.now)
        self.doubted = False
        self.seen["assumed"] += 1

    def begin(self, retry, name):
        self.call.plan = Plan(
            max_attempts=4,
            backoff_initial=0.5,
            backoff_max=4,
            on_uncertain=MODES[retry],
            on_exhausted="fail",
            resolver_roles=(),
        )
        terms = {"contract": "", "retry": retry, "late_window": LATE_WINDOW, "key_lifetime": KEY_LIFETIME}
        attempt = Attempt(token=name, worker=name, started=self.now, deadline=self.now + TIMEOUT, **terms)
        lifecycle.begin(self.call, attempt)
        return attempt

    def wait(self):
        self.now += self.dice.choice([0.1, 1, 1, 3, 3, 7, 30])
        for request in self.requests:
            attempt = request.attempt
            too_late = request.over and self.now >= max(request.over, attempt.deadline) + LATE_WINDOW
            if (
                attempt.retry == "idempotent_with_key"
            ):  # we assume that no thread blocks for a key's whole life
                too_late = too_late or self.now > attempt.deadline + LATE_WINDOW
            if too_late and request.fate == "on its way":
                request.fate = "dropped"

    def arrive(self):
        if not (request := self.pick(lambda r: r.fate == "on its way")):
            return
        request.fate, retry = (
            self.dice.choice(["applied", "applied", "applied", "dropped", *REFUSALS]),
            request.attempt.retry,
        )
        if request.fate != "applied":
            return
        self.seen["landed late"] += request.over is not None
        earlier = [r for r in self.requests if r is not request and r.fate == "applied"]
        absorbed = retry == "idempotent" or (retry == "idempotent_with_key" and self.now <= self.key_until)
        if not (earlier and absorbed and all(r.attempt.retry == retry for r in earlier)):
            self.effects, self.key_until = self.effects + 1, request.attempt.started + KEY_LIFETIME
            self.half = self.dice.random() < 0.2
        request.half = self.half

    def exit(self):
        """The function returns or raises, with the reply or without it."""
        if not (request := self.pick(lambda r: not r.over)):
            return
        replies = {
            "applied": Outcome("partial", HALF) if request.half else Outcome("succeeded"),
            **dict.fromkeys(REFUSALS, Outcome("none", self.dice.choice([BUSY, BUSY, NO]))),
        }
        outcome = replies.get(request.fate) if self.dice.random() < 0.5 else None
        request.over = self.now
        contradiction = lifecycle.finish(
            self.call, request.attempt, outcome or Outcome("unknown", NO_REPLY), self.now
        )
        key_forgotten = self.now > self.call.attempts[0].started + KEY_LIFETIME
        finished_by_hand = any(r.half for r in self.requests) and not self.half
        assert contradiction is None or key_forgotten or finished_by_hand, "a false alarm"
        assert self.call.ended or not (outcome and request.fate == "applied"), "an effect was not recorded"

    def time_out(self):
        """The function stays blocked in its thread."""
        if request := self.pick(
            lambda r: not r.over and not r.attempt.effect and r.attempt.deadline < self.now
        ):
            lifecycle.finish(self.call, request.attempt, Outcome("unknown", NO_REPLY, exited=False), self.now)

    def crash(self):
        if request := self.pick(lambda r: not r.over):
            request.over, self.pulses[request.attempt.worker] = self.now, self.now - self.dice.uniform(0, 2)

    def answer(self):
        """A look-up's answer is recorded, however stale it has become."""
        if self.lookups and not self.call.ended:
            lookup = self.lookups.pop(self.dice.randrange(len(self.lookups)))
            lifecycle.learn(self.call, lookup, self.situation)
            self.seen["ended as declined"] += lookup.finding == "declined" and self.call.ended

    def resolve(self):
        """A person reads the books, and finishes what is half done."""
        if lifecycle.next_step(self.call, self.situation)[0] is not Step.ASK_PERSON:
            return
        if self.effects:
            self.half = False
            lifecycle.move(self.call, Event.SUCCEED)
        elif self.now >= lifecycle.settles_at(self.call, self.situation):
            lifecycle.rule_out(self.call, Event.FAIL)

    def cancel(self):
        self.stopping |= self.dice.random() < 0.15

    def deploy(self):
        self.contract = contract_for(self.dice.choice(list(MODES)), self.dice.random() < 0.5)

    def back_up(self):
        self.backup = self.backup or (self.call.model_copy(deep=True), self.now)

    def restore(self):
        """Workers stop, the ledger goes back, and the restore is declared. Requests travel on."""
        worst_moment = len(self.requests) > 1 and self.requests[-1].fate == "on its way"
        if not self.backup or self.seen["restored"] == 2 or not (worst_moment or self.dice.random() < 0.1):
            return
        (self.call, taken), self.backup, self.lookups, self.doubted = self.backup, None, [], True
        self.seen["restored"] += 1
        for request in self.requests:
            request.over = request.over or self.now
            self.pulses[request.attempt.worker] = min(taken, self.pulses.get(request.attempt.worker, taken))
        self.restored_at = self.now

    def check(self):
        state, pending = self.call.state, any(r.fate == "on its way" for r in self.requests)
        assert self.effects <= 1, "a duplicate"
        assert state is not State.SUCCEEDED or (self.effects and not self.half), "a false success"
        assert state is not State.PARTIAL or self.half, "a false half"
        if state in (State.FAILED, State.REJECTED) or (state is State.RETRYING and not self.doubted):
            assert not self.effects and not pending, "a false failure"

    def walk(self):
        for _ in range(3000):
            self.dice.choice(self.moves)()
            self.check()
            if self.call.ended and all(r.over and r.fate != "on its way" for r in self.requests):
                self.seen[self.call.state] += 1
                return self.seen
        raise AssertionError(f"never ended: {self.call}")


def walks(retry, **options):
    seen = Counter()
    for seed in range(600):
        random.seed(seed)  # the lifecycle's own jitter
        try:
            seen += World(random.Random(seed), retry, **options).walk()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


@pytest.mark.parametrize("upheaval", [{}, {"deploys": True}, {"restores": True}], ids=str)
@pytest.mark.parametrize("retry", MODES)
def test_no_interleaving_repeats_a_write_or_misreports_it(retry, upheaval):
    seen = walks(retry, **upheaval)
    wanted = [State.SUCCEEDED, State.PARTIAL, State.FAILED, Step.GIVE_UP, Step.ASK_PERSON, Step.STOP]
    wanted += [
        "landed late",
        *["ended as declined"] * (retry != "never"),
        *["assumed"] * ("restores" in upheaval),
    ]
    assert all(seen[each] for each in wanted), seen


@pytest.mark.parametrize(
    ("retry", "rule", "broken"),
    [
        ("reconcile", "settles_at", lambda call, situation: 0),
        ("idempotent_with_key", "_running", lambda attempt, situation: False),
        ("idempotent_with_key", "_repeat_is_safe", lambda call, contract, now: True),
        ("reconcile", "assume", lambda call, attempt, now: lifecycle.rule_out(call, Event.RETRY)),
        (
            "never",
            "TABLE",
            TABLE | {State.DISPATCHED: TABLE[State.DISPATCHED] | {Event.HALF: State.RETRYING}},
        ),
    ],
)
def test_the_walks_notice_a_broken_rule(monkeypatch, retry, rule, broken):
    monkeypatch.setattr(lifecycle, rule, broken)
    with pytest.raises(AssertionError, match="seed"):
        walks(retry, restores=rule == "assume")


def test_the_table_never_sends_from_an_ending_or_takes_an_effect_back():
    assert TABLE.keys() == set(State)
    senders = {state for state, moves in TABLE.items() if Event.SEND in moves}
    assert senders == {State.PROPOSED, State.AWAITING_APPROVAL, State.RETRYING, State.UNCERTAIN}
    assert TABLE[State.SUCCEEDED] == TABLE[State.PARTIAL] == {}


def lost_reply(retry, **changes):
    world = World(random.Random(0), retry)
    world.contract = replace(world.contract, **changes)
    world.send()
    world.requests[0].over = world.now
    lifecycle.finish(world.call, world.call.attempts[0], Outcome("unknown", NO_REPLY), world.now)
    return world


def test_a_long_late_window_costs_few_look_ups():
    world = lost_reply("reconcile", late_window=timedelta(days=1))
    while world.call.state is State.UNCERTAIN:
        world.now = max(world.now, lifecycle.next_step(world.call, world.situation)[1])
        lifecycle.learn(
            world.call, Lookup(began=world.now, attempts=1, finding="not_applied"), world.situation
        )
    assert world.now == 1000 + TIMEOUT + 86400
    assert len(world.call.lookups) < 60


@pytest.mark.parametrize(("finding", "end"), [("found", State.SUCCEEDED), ("declined", State.FAILED)])
def test_the_refusal_of_an_earlier_attempt_does_not_fail_one_that_may_still_land(finding, end):
    world = World(random.Random(0), "reconcile")
    call = world.call
    for request, outcome in enumerate([Outcome("none", BUSY), Outcome("unknown", NO_REPLY)]):
        world.send()
        world.requests[request].over = world.now
        lifecycle.finish(call, call.attempts[-1], outcome, world.now)
    lifecycle.learn(call, Lookup(began=world.now, attempts=2, finding="declined"), world.situation)
    assert lifecycle.next_step(call, world.situation)[0] is Step.LOOK_UP
    world.now += TIMEOUT + LATE_WINDOW
    lifecycle.learn(call, Lookup(began=world.now, attempts=2, finding=finding), world.situation)
    assert call.state is end


def test_a_refusal_does_not_at_once_fail_an_assumed_attempt_which_may_stand_for_several():
    world = World(random.Random(0), "reconcile")
    world.assume("reconcile")
    for pause, state in [(0, State.UNCERTAIN), (TIMEOUT + LATE_WINDOW, State.FAILED)]:
        lookup = Lookup(began=world.now + pause, attempts=1, finding="declined")
        lifecycle.learn(world.call, lookup, world.situation)
        assert world.call.state is state


def test_a_function_that_stays_blocked_goes_to_a_person_and_is_never_resent():
    world = World(random.Random(0), "idempotent_with_key")
    world.send()
    world.now += TIMEOUT + 1
    world.time_out()
    assert lifecycle.next_step(world.call, world.situation)[0] is Step.WATCH
    world.now += lifecycle.BLOCKED_LIMIT
    assert lifecycle.next_step(world.call, world.situation)[0] is Step.ASK_PERSON


def test_a_resend_that_lands_after_its_key_is_forgotten_is_reported():
    world = lost_reply("idempotent_with_key")
    world.send()
    said = lifecycle.finish(
        world.call, world.call.attempts[1], Outcome("succeeded"), world.now + KEY_LIFETIME + 1
    )
    assert "duplicate" in said


def test_a_forgotten_resend_is_given_todays_timeout_if_that_is_longer():
    world = lost_reply("reconcile")
    world.restored_at = world.now
    world.contract = replace(world.contract, timeout=timedelta(seconds=300))
    assert lifecycle.settles_at(world.call, world.situation) == world.now + 300 + LATE_WINDOW
