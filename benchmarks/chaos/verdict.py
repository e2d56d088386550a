"""Judging the ledger by the back end's books."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.chaos.payments import mode_of


@dataclass
class Verdict:
    """Each list holds the references of the payments at fault."""

    duplicates: list[str] = field(default_factory=list)  # in the books more than once
    lost: list[str] = field(default_factory=list)  # no call of it ended, or it was given up without cause
    false_successes: list[str] = field(default_factory=list)
    false_failures: list[str] = field(default_factory=list)
    true_failures: Counter = field(default_factory=Counter)  # by retry mode

    @property
    def clean(self):
        return not (self.duplicates or self.lost or self.false_successes or self.false_failures)


def states_of(calls):
    """The state of each payment. Of several calls for one, an open one counts first, then a success."""
    order = {"rejected": 0, "failed": 1, "succeeded": 2}
    ranked = sorted(calls, key=lambda call: order.get(call.state, len(order)))
    return {call.args["ref"]: call.state for call in ranked if "ref" in call.args}


def judge(planned, states, books):
    """`planned` gives each reference's tool, `states` its call's state, and `books` how often it was paid."""
    verdict = Verdict(duplicates=[ref for ref, times in books.items() if times > 1])
    for ref, tool in planned.items():
        state, paid = states.get(ref), books.get(ref, 0)
        if state not in ("succeeded", "failed", "rejected"):
            verdict.lost.append(ref)
        elif state == "succeeded" and not paid:
            verdict.false_successes.append(ref)
        elif state != "succeeded" and paid:
            verdict.false_failures.append(ref)
        elif state == "failed" and mode_of(tool) == "never":
            verdict.true_failures["never"] += 1
        elif state != "succeeded":  # nothing here denies a call, and the other modes may send again
            verdict.lost.append(ref)
    return verdict
