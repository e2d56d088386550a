"""One walk: the moves that a seed chooses among, and what must hold after each."""

import random
from collections import Counter
from contextlib import closing, suppress

from counterfoil import Principal, Refused
from counterfoil.core.calls import State
from counterfoil.core.lifecycle import START_ALLOWANCE
from counterfoil.core.steps import Wait
from counterfoil.gate.runtime import Draining
from counterfoil.gate.send import FRESH
from counterfoil.store.database import DatabaseDown
from tests.simulation.bank import BLUR, KEY_LIFETIME, MUCH_LATER, REFUSALS, TIMEOUT, Bank
from tests.simulation.clock import VirtualLoop, monotonic_is
from tests.simulation.processes import Console, Inline, Worker
from tests.simulation.stage import CALL, RUN
from tests.simulation.tools import RETRIES, some_tool

OPERATOR = Principal("olga", roles=["operator"])
_MOST_MOVES = 3000
_STEPS_AT_ONCE = 3


class World:
    def __init__(self, stage, seed, retry, upheaval):
        random.seed(seed)  # the lifecycle's own jitter
        self.stage, self.loop = stage, VirtualLoop()
        self.dice = random.Random(f"{retry} {upheaval} {seed}")
        self.seen, self.faults, self.story = Counter(), [], []
        self.loop.set_exception_handler(lambda _, about: self.faults.append(f"an error: {about}"))
        stage.begin(self.loop.time)
        self.bank = Bank(self.dice, self.loop.time, self.seen)
        self.console = Console(stage.settings, Inline(self))
        self.tool, self.workers, self.steps = some_tool(self.dice, retry), [], []
        self.mark = stage.mark  # the workflow's, which no restore takes back
        self.backup = self.attempts_at_cancel = None
        self.told_to_wait = None  # the time and the ledger's length then: the same step would say the same
        self.alarmed = False  # an item has said that the ledger was contradicted
        self.read_ledger()
        self.moves = [self.step] * 6 + [self.wait] * 2 + [self.exit] * 2 + [self.go_on] * 4
        self.moves += [self.arrive] * self.dice.choice([2, 6]) + [self.answer] * self.dice.choice([0, 3, 8])
        self.moves += [self.crash, self.resolve, self.cancel, self.roll_forward]
        if upheaval == "deploys":
            self.moves += [self.deploy]
        elif upheaval == "restores":
            self.moves += [self.back_up, self.restore]
            if self.dice.random() < 0.5:
                self.back_up()

    def walk(self):
        """Make moves until the call has ended and all is quiet. Returns a count of what was seen."""
        with monotonic_is(self.loop.time), closing(self):
            for _ in range(_MOST_MOVES):
                move = self.dice.choice(self.moves)
                if move() is False:
                    continue
                self.loop.run_for(0)
                self.story.append((self.loop.time(), move.__name__, self.call, self.bank.fates))
                self.check()
                assert not self.faults, self.faults[0]
                if self.call.ended and not (self.bank.pending or any(w.gate.tasks for w in self.workers)):
                    return self.seen + Counter(self.ending())
            raise AssertionError(f"never ended: {self.call}")

    def ending(self):
        call = self.call
        yield call.state
        if call.failure and call.failure.reason in ("cancelled", "stopped"):
            yield "stopped"
        if call.state is State.FAILED and call.lookups and call.lookups[-1].finding == "declined":
            yield "ended as declined"
        if any(attempt.assumed for attempt in call.attempts):
            yield "assumed"

    def close(self):
        self.kill(*self.workers)
        self.loop.run_for(60)  # so that work which was asleep finds its worker dead, and ends
        self.loop.close()
        if self.backup:
            self.backup.close()

    # Moves. One that finds nothing to do returns False.

    def step(self):
        """Temporal hands a worker the call's next step or, once the run has ended, a sweeper takes it."""
        self.steps = [task for task in self.steps if not task.done()]
        in_vain = self.told_to_wait == (self.loop.time(), self.run.audit_length) and self.dice.random() < 0.9
        if in_vain or self.call.ended or len(self.steps) >= _STEPS_AT_ONCE:
            return False
        serving = [worker for worker in self.workers if not worker.gate.draining]
        if len(serving) < 2 and (not serving or self.dice.random() < 0.3):
            self.workers.append(worker := Worker(self, self.tool))
        else:
            worker = self.dice.choice(serving)
        return self.loop.call_soon(lambda: self.steps.append(worker.gate.spawn(self.take_step(worker))))

    async def take_step(self, worker):
        mark = None if self.run.ended_at else self.mark
        try:
            step = await worker.take_step(CALL.id, mark)
        except (DatabaseDown, Draining):
            return
        except Exception as error:
            self.faults.append(f"an error: {error!r}")
            return
        if mark == self.mark and worker.alive:
            self.mark = getattr(step, "mark", None) or mark
        if isinstance(step, Wait):
            self.told_to_wait = (self.loop.time(), self.run.audit_length)
            self.seen["asked a person"] |= step.kind == "uncertain"

    def wait(self):
        self.loop.run_for(self.dice.choice([0.1, 1, 1, 3, 3, 7, 30]))
        self.bank.drop_what_is_too_late()

    def go_on(self):
        """Something slow gets through: a commit, policy's answer or a look-up's."""
        if not (held_up := [each for worker in self.workers for each in worker.held_up]):
            return False
        return self.dice.choice(held_up).set_result(None)

    def arrive(self):
        if not (travelling := self.bank.having("on its way")):
            return False
        return self.bank.arrive(self.dice.choice(travelling))

    def roll_forward(self):
        if not (stored := self.bank.having("stored")):
            return False
        request = self.dice.choice(stored)
        if self.loop.time() < request.sent + MUCH_LATER and self.dice.random() < 0.9:
            return False
        return self.bank.roll_forward(request)

    def exit(self):
        """The function returns or raises, with the reply or without it."""
        if not (running := self.bank.running):
            return False
        return self.end(self.dice.choice(running), with_reply=self.dice.random() < 0.5)

    def answer(self):
        """A request arrives and its reply comes straight back, as most do."""
        if not (fresh := [request for request in self.bank.running if request.fate == "on its way"]):
            return False
        self.bank.arrive(fresh[-1])
        return self.end(fresh[-1], with_reply=True)

    def end(self, request, *, with_reply):
        reply = self.bank.reply_to(request) if with_reply else None
        request.heard = reply is not None and not request.cut_off
        request.end(self.loop.time(), reply or ConnectionError("The reply was lost."))

    def crash(self):
        if not (busy := [worker for worker in self.workers if worker.gate.tasks]):
            return False
        return self.kill(self.dice.choice(busy))

    def kill(self, *workers):
        for worker in workers:
            self.workers.remove(worker)
            worker.die()

    def resolve(self):
        """A person reads the books, where a stored 500 shows, and finishes what is half done."""
        items = [item for item in self.items if not item.notice]
        if not items:
            return False
        item = self.dice.choice(items)
        if item.kind == "stuck":
            return self.operate(self.console.retry(item.id, by=OPERATOR))
        if self.bank.having("stored"):
            return False
        self.bank.half, applied = False, bool(self.bank.effects)
        with suppress(Refused):  # it is too soon to say that it was not applied
            self.operate(self.console.resolve(item.id, applied=applied, reason="I looked.", by=OPERATOR))
        return True

    def cancel(self):
        if self.run.stopping or self.dice.random() > 0.15:
            return False
        self.attempts_at_cancel = len(self.call.attempts)
        return self.operate(self.console.cancel(RUN, by=OPERATOR))

    def deploy(self):
        """Another release comes up. The old workers finish what they have begun."""
        self.tool = some_tool(self.dice, self.dice.choice(RETRIES))
        self.kill(*(worker for worker in self.workers if not worker.gate.tasks))
        for worker in self.workers:
            worker.gate.draining = True

    def back_up(self):
        if self.backup:
            return False
        self.backup = self.stage.back_up()
        return True

    def restore(self):
        """Stop the workers, put the backup in place, declare that, and lift the hold. Requests travel on."""
        requests = self.bank.requests
        worst_moment = len(requests) > 1 and requests[-1].fate == "on its way"
        if not self.backup or self.seen["restored"] == 2 or not (worst_moment or self.dice.random() < 0.1):
            return False
        self.seen["restored"] += 1
        self.kill(*self.workers)
        for request in requests:
            request.heard = False
        self.bank.drop_what_is_too_late()
        self.stage.restore(self.backup)
        self.backup = self.backup.close()
        self.operate(self.console.restored(by=OPERATOR))
        if self.attempts_at_cancel is not None:
            self.operate(self.console.cancel(RUN, by=OPERATOR))
        return self.operate(self.console.release("all", by=OPERATOR))

    def operate(self, operation):
        task = self.loop.create_task(operation)
        self.loop.run_for(0)
        self.read_ledger()
        task.result()

    # Checks. They note what they find, as the gate would swallow an exception from a tool.

    def expect(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def read_ledger(self):
        def read(tx):
            return tx.open(RUN).run, tx.call(CALL.id), tx.open_items()

        self.run, self.call, self.items = self.stage.db.run(read, writing=False)

    def sent(self, request, attempt, decided):
        """`decided` has each time at which this step put the call to policy."""
        self.seen["decided again"] += len(decided) > 1
        fresh = request.sent <= decided[0] + FRESH + START_ALLOWANCE + BLUR
        self.expect(fresh or len(decided) > 1, "sent on a decision that had aged")
        cancelled_first = self.attempts_at_cancel is not None and attempt > self.attempts_at_cancel
        self.expect(not cancelled_first, "sent after a cancel")
        self.expect(len(self.call.attempts) >= attempt, "sent before it was recorded")
        self.expect(
            all(each.fate in REFUSALS for each in self.bank.running), "sent while an attempt was running"
        )
        self.bank.requests.append(request)

    def cut_off(self, request):
        request.cut_off = True
        self.expect(self.loop.time() + BLUR >= request.sent + TIMEOUT, "cut off before its timeout")

    def committed(self, worker):
        before = self.call
        self.read_ledger()
        if before.state is State.DISPATCHED and self.call.state is State.UNCERTAIN:
            self.seen["gave up"] += before.attempts[-1].worker != worker.gate.liveness.worker
        self.check()

    def check(self):
        bank, call, state = self.bank, self.call, self.call.state
        self.expect(bank.effects <= 1, "a duplicate")
        self.expect(state is not State.SUCCEEDED or (bank.effects and not bank.half), "a false success")
        self.expect(state is not State.PARTIAL or bank.half, "a false half")
        doubted = call.restores != self.run.restores
        if state in (State.FAILED, State.REJECTED) or (state is State.RETRYING and not doubted):
            self.expect(not (bank.effects or bank.pending), "a false failure")
        if (bank.effects or bank.pending) and not self.run.restores:
            self.expect(call.business_key, "its business key was free")
        if any(each.heard and not each.worker.gate.tasks for each in bank.having("applied")):
            self.expect(call.ended, "an effect was not recorded")
        if not self.alarmed and state is not State.PARTIAL and any(item.notice for item in self.items):
            self.alarmed = True
            key_forgotten = self.stage.now > call.attempts[0].started + KEY_LIFETIME
            finished_by_hand = any(request.half for request in bank.requests) and not bank.half
            self.expect(key_forgotten or finished_by_hand, "a false alarm")
