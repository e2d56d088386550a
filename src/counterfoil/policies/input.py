"""What Rego sees as `input`. The start-up type check is built from these same types."""

from typing import Literal

from typing_extensions import TypedDict

from counterfoil.core.calls import RepeatKind
from counterfoil.core.values import Json, JsonObject

Window = Literal["hour", "day", "week", "month"]

WINDOW_SECONDS: dict[Window, int] = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}


class Person(TypedDict):
    id: str
    roles: list[str]
    via: str
    tenant: str | None
    attributes: JsonObject


class Approver(Person):
    role: str  # the requirement that this vote counts for


class Earlier(TypedDict):
    """The run's earlier calls of one tool."""

    tool: str
    side_effect: str
    untrusted: bool
    calls: int
    succeeded: int
    pending: int
    amount: float  # of those that succeeded or are pending


class RunFacts(TypedDict):
    id: str
    agent: str
    turn: int
    on_behalf_of: str | None  # the person for whom a delegate acts
    earlier: list[Earlier]


class CallFacts(TypedDict):
    id: str
    attempt: int
    dry_run: bool
    repeats: str | None  # an earlier write that this one may repeat
    repeat_kind: RepeatKind | None  # how they are alike
    undoes: str | None  # the call that this one undoes
    approval_requested: bool  # by the back end
    edited_by: list[str]


class Tally(TypedDict):
    calls: int
    amount: float


class Usage(TypedDict, total=False):
    """This tool's other writes that succeeded or still may, in rolling windows."""

    tool: dict[Window, Tally]
    principal: dict[Window, Tally]
    party: dict[Window, Tally]


class PolicyInput(TypedDict):
    tool: JsonObject  # Contract.facts
    args: JsonObject
    amount: float | None
    party: str | None
    resource: Json
    principal: Person
    run: RunFacts
    call: CallFacts
    usage: Usage
    approvals: list[Approver]
    now: int  # nanoseconds, as Rego's time functions take them
