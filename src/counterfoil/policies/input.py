"""What Rego sees as `input`. The start-up type check is built from these same types."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from counterfoil.core import money
from counterfoil.core.calls import RepeatKind
from counterfoil.core.sources import Origin
from counterfoil.core.values import Json, JsonObject, plain

Window = Literal["hour", "day", "week", "month"]

# Parts of the input that cost something to work out, and are there for certain only if a rule reads them.
# Of those that go by tool, a rule may read one tool's alone, which is written `writes.TOOL`.
BY_TOOL = frozenset({"writes", "latest"})
ON_DEMAND = BY_TOOL | {"sources"}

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
    amount: float  # of those that succeeded or are pending, in this call's currency
    amounts: dict[str, float]  # the same, for each currency


class RunFacts(TypedDict):
    id: str
    agent: str
    turn: int
    on_behalf_of: str | None  # the person for whom a delegate acts
    input: JsonObject | None  # validated by the model of the agent that was started
    labels: dict[str, str]
    earlier: list[Earlier]


class CallFacts(TypedDict):
    id: str
    attempt: int
    dry_run: bool
    repeats: str | None  # an earlier write that this one may repeat
    repeat_kind: RepeatKind | None  # how they are alike
    ungrounded: list[str]  # the fields that the contract wants grounded, and that are not
    undoes: str | None  # the call that this one undoes
    approval_requested: bool  # by the back end
    edited_by: list[str]
    confirmed: bool  # by the requester, with these very arguments and this preview


class Tally(TypedDict):
    calls: int  # in any currency
    amount: float  # in this call's currency, and in the unit of its amount
    total: NotRequired[float | None]  # with this call's amount, added exactly


class MoneyFormat(TypedDict):
    """How to write an amount of this call's currency."""

    symbol: str
    decimals: int  # the fewest to show
    places: int  # by which the point moves left, for an amount in minor units


class Usage(TypedDict, total=False):
    """The ledger's other writes that succeeded or still may, in rolling windows."""

    tool: dict[Window, Tally]
    tenant: dict[Window, Tally]
    principal: dict[Window, Tally]
    party: dict[Window, Tally]


class SourceFacts(TypedDict):
    """Where an argument's value came from."""

    origin: Origin  # where it was first seen
    where: str  # the tool, file or event
    grounded: bool
    note: str


class Write(TypedDict):
    """A write that this run has sent."""

    id: str
    state: str
    args: JsonObject
    result: Json
    amount: float | None
    currency: str | None
    at: int  # when it was first sent, in nanoseconds


class RunWrites(TypedDict):
    calls: list[Write]  # oldest first
    complete: bool  # false if any was left out


class LatestWrite(TypedDict):
    """A tool's latest write for this call's party, in any run."""

    id: str
    state: str
    settled: bool  # false while it is open, uncertain or pending
    at: int  # when it took effect or, until it is settled, now
    requested_at: int
    requested_by: str
    on_behalf_of: str | None
    edited_by: list[str]
    approved_by: list[str]
    people: list[str]  # all of those


class PolicyInput(TypedDict):
    tool: JsonObject  # Contract.facts
    args: JsonObject
    amount: float | None
    currency: str | None
    money_format: NotRequired[MoneyFormat]
    party: str | None
    resource: Json
    principal: Person
    run: RunFacts
    call: CallFacts
    sources: NotRequired[dict[str, SourceFacts]]  # by argument
    writes: NotRequired[dict[str, RunWrites]]  # by tool
    latest: NotRequired[dict[str, LatestWrite | None]]  # by tool
    usage: Usage
    approvals: list[Approver]
    now: int  # nanoseconds, as Rego's time functions take them


def nanoseconds(seconds: float) -> int:
    """A time as policy sees it, to the millisecond."""
    return int(seconds * 1000) * 1_000_000


def completed(input: PolicyInput) -> JsonObject:
    """The input with what follows from the rest of it, which the audit trail need not hold.

    OPA adds in binary: for a third of the pairs of amounts that make 100.10, it finds the sum greater.
    """
    whole: dict[str, Any] = dict(input)
    if isinstance(code := whole.get("currency"), str):
        tool = input["tool"]
        places = (
            (tool.get("exponents") or {}).get(code, money.exponent(code)) if tool.get("minor_units") else 0
        )
        whole["money_format"] = {
            "symbol": money.symbol(code),
            "decimals": money.exponent(code),
            "places": places,
        }
    if latest := whole.get("latest"):  # Rego takes null as true
        whole["latest"] = {tool: write for tool, write in latest.items() if write}
    if usage := whole.get("usage"):
        whole["usage"] = {
            scope: {window: _with_total(tally, input.get("amount")) for window, tally in windows.items()}
            for scope, windows in usage.items()
        }
    return whole


def _with_total(tally: JsonObject, amount: Json) -> JsonObject:
    try:
        total = money.total(money.read_amount(tally.get("amount")), money.size(money.read_amount(amount)))
    except ValueError:  # the amount is not known
        return tally | {"total": None}
    return tally | {"total": plain(total)}
