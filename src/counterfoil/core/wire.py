"""What passes between the workflow and its activities: ids, names and codes, never values.

Plain dictionaries, because Temporal decodes them several times faster than dataclasses.
"""

from typing import Any, NotRequired, TypedDict

WORKFLOW = "CounterfoilRun"
SESSION = "CounterfoilSession"
CALL = "call"
DECIDE = "decide"
WAKE = "wake"

# A tool's activity has the tool's name. These hold a space, so no tool can share one.
MODEL_TURN = "model turn"
OPEN_CALLS = "list open calls"
RECORD_DECISION = "record decision"
RECORD_CANCEL = "record cancel"

HEARTBEAT_TIMEOUT = 8


class Ticket(TypedDict):
    """The client's signed word that it started this run."""

    agent: str
    digest: str
    signature: str


class Start(TypedDict):
    """The workflow's input, and all that it carries through continue-as-new."""

    ticket: Ticket
    mark: str  # the database's identity and the last audit position seen
    signals: NotRequired[list[Any]]


class Request(TypedDict):
    id: str  # of a thread or a call
    mark: str
    ticket: NotRequired[Ticket]  # with a call: take the thread's next turn afterwards
    signals: NotRequired[list[Any]]


class Proposed(TypedDict):
    id: str
    tool: str
    summary: str
    ordered: bool


class Wait(TypedDict):
    kind: str
    why: str
    seconds: float  # until the workflow asks again, unless it is woken first
    parked: bool
    item: NotRequired[str]
    until: NotRequired[int]  # when the wait runs out, in seconds since the epoch


class Ended(TypedDict):
    status: str
    code: str
    summary: str


class Next(TypedDict, total=False):
    """An activity's answer. With nothing but a mark, its work is done."""

    mark: str
    calls: list[Proposed]
    wait: Wait
    child: str  # run this sub-agent's thread, then ask again
    end: Ended
    turn: "Next"  # the call is done, and this is the model's next turn


def position(mark: str) -> int:
    return int(mark.split(":")[1])
