"""What passes through the caller's history. Open workflows replay it, so a field is never renamed.

Content travels as JSON text, which no data converter will round.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from temporalio.common import RetryPolicy

SUBMIT, FOLLOW, WITHDRAW = "counterfoil submit", "counterfoil follow", "counterfoil withdraw"
WATCH, WATCHER = "counterfoil watch", "CounterfoilWatcher"

MOST_BYTES = 1_000_000  # of JSON text once it is quoted; Temporal refuses a payload over 2 MiB
ATTEMPT = timedelta(seconds=30)

# Each activity looks once, and waits by being retried. A retry takes no slot and adds nothing to history.
POLLING: dict[str, Any] = {
    "start_to_close_timeout": ATTEMPT,
    "retry_policy": RetryPolicy(maximum_interval=ATTEMPT),
}


@dataclass(frozen=True)
class Subject:
    """A run or a call by its id, or a call by its caller's key."""

    kind: Literal["run", "call", "key"]
    name: str
    proposed_at: str | None = None  # of a call, whose id a restored database may give to another


@dataclass(frozen=True)
class Submit:
    gateway: str | None  # None to start a run
    key: str | None
    body: str
    settled: bool


@dataclass(frozen=True)
class Submitted:
    subject: Subject
    outcome: str | None  # if it has ended already


@dataclass(frozen=True)
class Follow:
    subject: Subject
    settled: bool


@dataclass(frozen=True)
class Withdraw:
    subject: Subject
    insist: bool  # go on until it has ended, even if it is in flight or has yet to arrive


@dataclass(frozen=True)
class Watch:
    subject: Subject
    workflow_id: str
    first_run_id: str  # the same after a retry, a reset or continue-as-new; another if the id is used again
