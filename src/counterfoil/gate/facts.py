"""Gathering the facts about a call from its hooks and the ledger, and putting them to policy."""

import sys
import time
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

from counterfoil.core import quorum
from counterfoil.core.calls import Call
from counterfoil.core.decision import Decision, PolicyFault
from counterfoil.core.failures import Code, Failure, ToolError
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run
from counterfoil.core.values import Json, JsonObject, digest, plain
from counterfoil.gate.evidence import outcome_of
from counterfoil.gate.invocation import consult
from counterfoil.gate.runtime import Gate
from counterfoil.gate.snapshot import CallSnapshot
from counterfoil.ledger.intents import Intent, new_token
from counterfoil.policies.input import WINDOW_SECONDS, Person, PolicyInput, Usage, Window
from counterfoil.store import usage
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.tool import Tool


class NoFacts(Exception):
    """A hook failed, or a fact that the contract names is missing."""

    def __init__(self, tool: Tool, failure: Failure, retry_after: float = 0) -> None:
        self.failure = failure
        self.retry_after = retry_after
        self.max_attempts = tool.contract.max_attempts


class ToolChanged(Exception):
    """A deploy has removed the tool, or it would read the call's arguments differently."""


class SourceHeld(Exception):
    """The service that the tool was imported from must not be called now. The message says why."""


Hindrance = NoFacts | ToolChanged | SourceHeld | PolicyFault  # each keeps policy from deciding
HINDRANCES = (NoFacts, ToolChanged, SourceHeld, PolicyFault)


@dataclass
class Facts:
    resource: Any  # as the hook returned it
    plain_resource: Json
    amount: float | None
    party: str | None
    party_key: str | None
    business_key: str | None
    preview: Json = None


@dataclass(frozen=True)
class Review:
    """Policy's decision on a call, and what it rests on."""

    facts: Facts
    intent: Intent
    cleared: bool  # policy allows it, and our own count of the votes agrees

    @property
    def decision(self) -> Decision:
        return self.intent.decision

    @property
    def preview(self) -> Json:
        return self.facts.preview

    @property
    def windows(self) -> dict[str, int]:
        return _in_seconds(self.intent.input["usage"].get("tool", ()))

    @property
    def shares_a_limit(self) -> bool:
        """Whether calls of other runs may race this one for a business key, a limit or a place."""
        return bool(self.facts.business_key or self.windows or self.intent.contract.max_concurrency)

    def usage_has_grown(self, tx: RunTransaction, call: Call) -> bool:
        seen, windows = self.intent.input["usage"], self.windows
        return bool(windows) and usage.grew(seen, _tally(tx, call, self.facts, windows), windows)


async def gather(gate: Gate, snapshot: CallSnapshot) -> Facts:
    """Ask the tool's hooks about a call. Raises one of `HINDRANCES`."""
    if (tool := snapshot.tool) is None:
        raise ToolChanged
    if tool.source and (held := await tool.source.hold(tool.name)):
        raise SourceHeld(held)
    resource, plain_resource = await ask_hook(gate, snapshot, "resource")
    facts = facts_of(tool, snapshot.call.args, resource, plain_resource, gate.db.identity.salt)
    # Votes were given for a preview, so it must still be the same. An effect in doubt may have changed it.
    if snapshot.item and not snapshot.call.doubts:
        await add_preview(gate, snapshot, facts)
    return facts


def arguments_of(snapshot: CallSnapshot) -> Any:
    try:
        return snapshot.args()
    except InvalidArguments:
        raise ToolChanged from None


async def ask_hook(gate: Gate, snapshot: CallSnapshot, name: str, resource: Any = None) -> tuple[Any, Json]:
    """A hook's value, and the same as JSON. Both are None if the tool has no such hook."""
    tool = snapshot.tool
    if tool is None or name not in tool.hooks:
        return None, None
    ctx = snapshot.context(gate.deps, resource)
    value = await consult(
        tool.hooks[name], arguments_of(snapshot), ctx, tool.contract.timeout.total_seconds()
    )
    if not isinstance(value, BaseException):
        try:
            return value, gate.redact.within(plain(value))
        except ValueError as error:
            value = ToolError(Code.INTERNAL_ERROR, f"The tool's .{name} hook did not return JSON: {error}.")
    outcome = outcome_of(value, writes=False, redact=gate.redact, ctx=ctx, discreet=snapshot.call.discreet)
    assert outcome.failure
    raise NoFacts(tool, outcome.failure, outcome.retry_after)


async def add_preview(gate: Gate, snapshot: CallSnapshot, facts: Facts) -> None:
    """Add what a vote binds besides the arguments: the preview, and an amount or party that they lack."""
    tool = snapshot.tool
    assert tool
    _, preview = await ask_hook(gate, snapshot, "preview", facts.resource)
    paths = filter(None, (tool.contract.amount, tool.contract.party) if "resource" in tool.hooks else ())
    known = {"resource": facts.plain_resource}
    if loaded := {path: _field(known, path) for path in paths if path.startswith("resource.")}:
        preview = ((preview or {}) if isinstance(preview, dict | None) else {"preview": preview}) | loaded
    facts.preview = preview


def facts_of(tool: Tool, args: JsonObject, resource: Any, plain_resource: Json, salt: str) -> Facts:
    """Pick out the fields that the contract names."""
    contract = tool.contract
    known = args | ({"resource": plain_resource} if "resource" in tool.hooks else {})
    amount, party = _field(known, contract.amount), _field(known, contract.party)
    parts = [_field(known, path) for path in contract.unique_by]
    for path, part in zip(contract.unique_by, parts, strict=True):
        if part is None or not _as_name(part):
            message = f"{path}: is needed to tell whether this was already done, and is empty."
            raise NoFacts(tool, Failure(code=Code.INVALID_ARGUMENTS, message=message))
    if type(amount) is int and abs(amount) > sys.float_info.max:
        raise NoFacts(tool, Failure(code=Code.INVALID_ARGUMENTS, message=f"{contract.amount}: is too large."))
    return Facts(
        resource=resource,
        plain_resource=plain_resource,
        amount=amount if type(amount) in (int, float) else None,
        party=None if party is None else str(party),
        party_key=party_key(party, salt),
        business_key=digest([contract.ledger_name, *map(_as_name, parts)], salt) if parts else None,
    )


def _field(known: JsonObject, path: str | None) -> Json:
    if path is None:
        return None
    return reduce(
        lambda value, name: value.get(name) if isinstance(value, dict) else None,
        path.split("."),
        cast(Json, known),
    )


def _as_name(value: Json) -> str:
    """`INV-7`, `inv-7 ` and the like name one thing."""
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()


def party_key(party: Json, salt: str) -> str | None:
    return None if party is None else digest(_as_name(party), salt)


def _in_seconds(windows: Iterable[Window]) -> dict[str, int]:
    return {window: WINDOW_SECONDS[window] for window in windows}


def _tally(tx: RunTransaction, call: Call, facts: Facts, windows: dict[str, int]) -> Usage:
    return cast(Usage, plain(usage.tally(tx, call, tx.run.person, facts.party_key, windows)))


async def ask_policy(gate: Gate, snapshot: CallSnapshot, facts: Facts) -> Review:
    """Put the call to policy, with today's usage and votes. Raises PolicyFault."""
    tool, call = snapshot.tool, snapshot.call
    assert tool
    input = policy_input(tool, snapshot.run, call, facts, snapshot.situation.now)
    input["call"]["repeats"] = snapshot.precedent.done_before
    if windows := _in_seconds(gate.policy.usage_windows):
        input["usage"] = await gate.db.look(call.run_id, lambda tx: _tally(tx, call, facts, windows))
    if snapshot.item:
        input["approvals"] = [{**_person(who), "role": role} for who, role in quorum.seat(snapshot.item)]
    began = time.monotonic()
    decision = await gate.policy.decide(input)
    intent = Intent(
        contract=tool.contract,
        input=input,
        decision=decision,
        seconds=time.monotonic() - began,
        worker=gate.liveness.worker,
        token=new_token(),
        idempotency_key=snapshot.key,
        amount=facts.amount,
        party_key=facts.party_key,
        business_key=facts.business_key,
    )
    return Review(facts, intent, decision.verdict == "allow" and _votes_stand(snapshot, decision, facts))


def _votes_stand(snapshot: CallSnapshot, decision: Decision, facts: Facts) -> bool:
    """Our own count of the recorded votes, whatever policy made of them."""
    item, call, needs = snapshot.item, snapshot.call, decision.requirements
    if item is None:
        return not needs
    same = call.doubts or (facts.preview, snapshot.precedent.done_before) == (item.preview, item.repeats)
    today = item.model_copy(update={"requirements": quorum.tighten(item.requirements, needs)})
    return bool(same) and item.state == "approved" and item.args == call.args and not quorum.unmet(today)


def policy_input(tool: Tool, run: Run, call: Call, facts: Facts, now: float) -> PolicyInput:
    """What policy sees of a first try, with no usage, no votes and no earlier twin."""
    return {
        "tool": tool.contract.facts,
        "args": call.args,
        "amount": facts.amount,
        "party": facts.party,
        "resource": facts.plain_resource,
        "principal": _person(run.principal),
        "run": {
            "id": run.id,
            "agent": run.threads[call.thread].agent,
            "turn": call.turn,
            "earlier": [plain({"tool": name, **vars(use)}) for name, use in run.used.items()],
        },
        "call": {
            "id": call.id,
            "attempt": len(call.attempts) + 1,
            "dry_run": call.dry_run,
            "repeats": None,
            "undoes": call.undoes,
            "approval_requested": call.approval_requested,
            "edited_by": call.edited_by,
        },
        "usage": {},
        "approvals": [],
        "now": int(now * 1000) * 1_000_000,
    }


def _person(who: Principal) -> Person:
    return {
        "id": who.id,
        "roles": list(who.roles),
        "via": who.via,
        "tenant": who.tenant,
        "attributes": plain(who.attributes),
    }
