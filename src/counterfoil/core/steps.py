"""What a step of a call or of a turn answers: it is done, it must wait, or it must be taken again.

`mark` is the ledger's position after the step, by which a workflow later notices a restore. It is None where
the step could not read the run, and the workflow then keeps the mark that it has.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.core.calls import Call
from counterfoil.core.runs import Ending, WaitKind


@dataclass(frozen=True)
class Done:
    mark: str | None = None


@dataclass(frozen=True)
class Again:
    """The ledger has moved on, or this transaction cannot write. Read it afresh and take the next step."""


@dataclass(frozen=True, kw_only=True)
class Wait:
    mark: str | None
    kind: WaitKind
    why: str
    seconds: float  # until the workflow asks again, unless it is woken first
    parked: bool
    item: str | None = None
    until: int | None = None  # when the wait runs out, in seconds since the epoch


@dataclass(frozen=True)
class Delegate:
    """Run this sub-agent's thread, then ask again."""

    mark: str
    thread: str


@dataclass(frozen=True)
class Proposed:
    """These calls are open. Take each through the gate, then ask again."""

    mark: str
    calls: Sequence[Call]
    then: Wait | None = None  # for calls that go on by themselves: how long until the next turn


@dataclass(frozen=True, kw_only=True)
class Ended:
    mark: str | None = None
    status: Ending
    code: str
    summary: str


CallStep = Done | Wait | Delegate
TurnStep = Done | Wait | Proposed | Ended
