"""Gathering the facts about a call, and putting them to policy."""

import sys
import time
import unicodedata
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

from counterfoil.activities.invocation import consult, outcome_of
from counterfoil.activities.runtime import Runtime
from counterfoil.activities.scene import Scene
from counterfoil.core import quorum
from counterfoil.core.calls import Call
from counterfoil.core.decision import Decision
from counterfoil.core.failures import Code, Failure, ToolError
from counterfoil.core.principal import Principal
from counterfoil.core.runs import Run
from counterfoil.core.values import Json, JsonObject, digest, plain
from counterfoil.ledger.trail import audit_call, conceal, cover
from counterfoil.policies.input import WINDOW_SECONDS, Person, PolicyInput, Usage
from counterfoil.store import usage
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.tool import Tool


class NoFacts(Exception):
    """A hook failed, or a fact that the contract names is missing. Nothing runs."""

    def __init__(self, failure: Failure, retry_after: float = 0) -> None:
        self.failure = failure
        self.retry_after = retry_after


@dataclass
class Facts:
    resource: Any  # as the hook returned it
    plain_resource: Json
    amount: float | None
    party: str | None
    business_key: str | None


@dataclass(frozen=True)
class Review:
    facts: Facts
    input: PolicyInput
    decision: Decision
    seconds: float

    @property
    def windows(self) -> dict[str, int]:
        return {window: WINDOW_SECONDS[window] for window in self.input["usage"].get("tool", ())}


async def ask_hook(
    rt: Runtime, scene: Scene, tool: Tool, name: str, resource: Any = None
) -> tuple[Any, Json]:
    """A hook's value, and the same as JSON. Both are None if the tool has no such hook."""
    if name not in tool.hooks:
        return None, None
    ctx = scene.context(rt.deps, resource)
    value = await consult(tool.hooks[name], scene.args(), ctx, tool.contract.timeout.total_seconds())
    if not isinstance(value, BaseException):
        try:
            return value, rt.redact.within(plain(value))
        except ValueError as error:
            value = ToolError(Code.INTERNAL_ERROR, f"The tool's .{name} hook did not return JSON: {error}.")
    outcome = outcome_of(value, writes=False, redact=rt.redact, ctx=ctx, discreet=scene.call.discreet)
    assert outcome.failure
    raise NoFacts(outcome.failure, outcome.retry_after)


async def gather_facts(rt: Runtime, scene: Scene, tool: Tool) -> Facts:
    resource, plain_resource = await ask_hook(rt, scene, tool, "resource")
    return facts_of(tool, scene.call.args, resource, plain_resource, rt.db.identity.salt)


async def preview_of(rt: Runtime, scene: Scene, tool: Tool, facts: Facts) -> Json:
    """What a vote binds besides the arguments: the tool's preview, and an amount or party that they lack."""
    _, preview = await ask_hook(rt, scene, tool, "preview", facts.resource)
    paths = filter(None, (tool.contract.amount, tool.contract.party) if "resource" in tool.hooks else ())
    known = {"resource": facts.plain_resource}
    loaded = {path: _field(known, path) for path in paths if path.startswith("resource.")}
    if not loaded:
        return preview
    return (preview or {}) | loaded if isinstance(preview, dict | None) else {"preview": preview} | loaded


def facts_of(tool: Tool, args: JsonObject, resource: Any, plain_resource: Json, salt: str) -> Facts:
    contract = tool.contract
    known = args | ({"resource": plain_resource} if "resource" in tool.hooks else {})
    amount, party = _field(known, contract.amount), _field(known, contract.party)
    parts = [_field(known, path) for path in contract.unique_by]
    for path, part in zip(contract.unique_by, parts, strict=True):
        if part is None or not _as_name(part):
            message = f"{path}: is needed to tell whether this was already done, and is empty."
            raise NoFacts(Failure(code=Code.INVALID_ARGUMENTS, message=message))
    if type(amount) is int and abs(amount) > sys.float_info.max:
        raise NoFacts(Failure(code=Code.INVALID_ARGUMENTS, message=f"{contract.amount}: is too large."))
    return Facts(
        resource,
        plain_resource,
        amount if type(amount) in (int, float) else None,
        None if party is None else str(party),
        digest([contract.ledger_name, *map(_as_name, parts)], salt) if parts else None,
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


def party_key(tx: RunTransaction, party: str | None) -> str | None:
    return None if party is None else digest(_as_name(party), tx.identity.salt)


def tally(tx: RunTransaction, scene: Scene, facts: Facts, windows: dict[str, int]) -> Usage:
    return cast(Usage, plain(usage.tally(tx, scene.call, tx.run.person, party_key(tx, facts.party), windows)))


async def review(rt: Runtime, scene: Scene, tool: Tool, facts: Facts) -> Review:
    windows: dict[str, int] = {window: WINDOW_SECONDS[window] for window in rt.policy.usage_windows}
    used: Usage = {}
    if windows:
        used = await rt.db.look(scene.run.id, lambda tx: tally(tx, scene, facts, windows))
    input = policy_input(tool, scene.run, scene.call, facts, scene.situation.now)
    input["usage"], input["call"]["repeats"] = used, scene.precedent.done_before
    if scene.item:
        input["approvals"] = [{**_person(who), "role": role} for who, role in quorum.seat(scene.item)]
    began = time.monotonic()
    decision = await rt.policy.decide(input)
    return Review(facts, input, decision, time.monotonic() - began)


def policy_input(tool: Tool, run: Run, call: Call, facts: Facts, now: float) -> PolicyInput:
    """For a first try: no usage, no votes and no earlier twin."""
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


def record_decision(tx: RunTransaction, scene: Scene, review: Review) -> None:
    """The trail keeps the input, for `explain` and `backtest`. The contract is stored once, by digest."""
    assert scene.tool
    call, decision = tx.call(scene.call.id), review.decision
    call.plan, call.hook_failures = decision.plan, 0
    call.policy, call.contract = decision.revision, scene.tool.contract.digest
    input: JsonObject = {key: value for key, value in review.input.items() if key != "tool"}
    input |= {key: conceal(tx, call, input[key]) for key in ("args", "resource")}
    for key, path in (("party", scene.tool.contract.party), ("amount", scene.tool.contract.amount)):
        if path and (call.private or not set(path.split(".")).isdisjoint(call.sensitive)):
            input[key] = cover(tx, input[key])
    reasons = [] if call.discreet else [reason.message for reason in decision.reasons]
    audit_call(
        tx,
        call,
        "policy_decided",
        verdict=decision.verdict,
        codes=[reason.code for reason in decision.reasons] or None,
        needs={need.role: need.quorum for need in decision.requirements} or None,
        approvers=[approver["id"] for approver in review.input["approvals"]] or None,
        seconds=round(review.seconds, 4),
        detail={"input": input, "reasons": reasons},
    )
