"""Late settlement: what a back end's report means for a write that it has accepted. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from counterfoil.core.calls import Call, Report, State
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.items import Discrepancy, Unsettled

HEADLINES: dict[Unsettled | Discrepancy, str] = {
    "bounced": "Bounced",
    "returned": "Came back",
    "overdue": "Overdue",
    "contradicted": "Reports disagree",
    "paid_twice": "Paid twice",
    "forgotten": "Lost from the ledger",
    "not_failed": "Did not fail",
    "missing": "Not in the books",
    "other_amount": "Another amount",
}


@dataclass(frozen=True)
class Pending:
    """A write's answer: the back end has accepted it, and it settles or bounces later.

    `reference` is the back end's own name for it, by which a webhook can settle it.
    """

    reference: str | None = None
    result: Any = None


class EndedInDoubt(ToolError):
    """From a `.settlement` hook: the back end's last word proves nothing, so a person should look now."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.UNCERTAIN, message)


class Meaning(Enum):
    NOTHING_NEW = auto()
    MOOT = auto()  # a failure of attempts that are already known to have done nothing
    TOO_EARLY = auto()  # the tool has not returned; the report is kept until it does
    FINDING = auto()  # the tool's reply was lost, so the report stands for a look-up
    SETTLES = auto()
    BOUNCES = auto()
    RETURNS = auto()  # after it had succeeded
    CONTRADICTS = auto()


def meaning_of(report: Report, call: Call) -> Meaning:
    """What a report means for a write, given those that came before it."""
    opposed = [
        other
        for other in call.reports
        if other.heeded and not other.moot and other.succeeded != report.succeeded
    ]
    stale = any(report.is_before(other) for other in opposed)
    match call.state, report.succeeded:
        case State.DISPATCHED, _:
            return Meaning.TOO_EARLY
        case State.UNCERTAIN, _:
            return Meaning.FINDING
        case State.PENDING, True:
            return Meaning.SETTLES
        case State.PENDING, False:
            return Meaning.BOUNCES
        case State.SUCCEEDED, False:
            return Meaning.CONTRADICTS if stale else Meaning.RETURNS
        case State.PARTIAL, False:
            return Meaning.CONTRADICTS
        case State.FAILED, True:  # unless its date shows that a return has overtaken it
            return Meaning.NOTHING_NEW if stale else Meaning.CONTRADICTS
        case State.REVERSED, True:  # it did succeed once, so only a later date is news
            later = any(other.is_before(report) for other in opposed)
            return Meaning.CONTRADICTS if later else Meaning.NOTHING_NEW
        case State.RETRYING | State.AWAITING_APPROVAL, True:
            return Meaning.SETTLES
        case State.RETRYING | State.AWAITING_APPROVAL, False:
            return Meaning.MOOT
    return Meaning.NOTHING_NEW
