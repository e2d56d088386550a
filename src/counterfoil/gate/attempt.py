"""One attempt: have it decided, run the tool against its deadline, and store the outcome come what may."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from counterfoil.core import lifecycle
from counterfoil.core.calls import Attempt, Call
from counterfoil.core.events.calls import ReadDiscarded
from counterfoil.core.lifecycle import NO_REPLY, Outcome
from counterfoil.core.steps import Again, CallStep, Done
from counterfoil.gate import facts
from counterfoil.gate.ask_ahead import ask_ahead
from counterfoil.gate.decide import decide
from counterfoil.gate.evidence import outcome_of
from counterfoil.gate.facts import Hindrance, Review
from counterfoil.gate.invocation import Invocation
from counterfoil.gate.runtime import Draining, Gate
from counterfoil.gate.snapshot import CallSnapshot
from counterfoil.ledger import intents, outcomes, restores
from counterfoil.store.database import DatabaseDown
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.builtin import Builtin

_NEVER_SENT = Outcome("none", NO_REPLY)


@dataclass(frozen=True)
class _Permit:
    """The right to make one attempt."""

    snapshot: CallSnapshot
    review: Review
    began: float  # on the monotonic clock, and before the ledger's: our deadline is never the later one
    recorded: bool  # whether the ledger holds its intent


async def send(gate: Gate, snapshot: CallSnapshot) -> CallStep | Again:
    """Put a call that is due to the gate's checks and, if it passes them, make an attempt."""
    async with AsyncExitStack() as usage_turn:
        args, review = await _review(gate, snapshot, usage_turn)
        ruling = await _rule(gate, snapshot, review)
    return await _run(gate, ruling, args) if isinstance(ruling, _Permit) else ruling


async def _review(
    gate: Gate, snapshot: CallSnapshot, usage_turn: AsyncExitStack
) -> tuple[Any, Review | Hindrance]:
    """The arguments for the tool, and policy's decision or what hindered it."""
    call = snapshot.call
    try:
        if snapshot.tool is None or snapshot.precedent.answer:
            raise facts.ToolChanged  # a repeat is answered whatever has become of the tool
        args, found = facts.arguments_of(snapshot), await facts.gather(gate, snapshot)
        if call.writes and gate.policy.usage_windows:
            await usage_turn.enter_async_context(gate.usage_turns[snapshot.tool.contract.ledger_name])
        review = await facts.ask_policy(gate, snapshot, found)
        asks = not (review.cleared or review.decision.verdict == "deny" or call.doubts or snapshot.forgotten)
        if asks and snapshot.item is None:
            await usage_turn.aclose()
            await facts.add_preview(gate, snapshot, found)
            await ask_ahead(gate, snapshot, review)  # now, so that a run which waits has all its items open
    except facts.HINDRANCES as hindrance:
        return None, hindrance
    return args, review


async def _rule(gate: Gate, snapshot: CallSnapshot, review: Review | Hindrance) -> _Permit | CallStep | Again:
    permit = None
    if isinstance(review, Review) and review.cleared:
        if gate.draining:
            raise Draining
        permit = _Permit(snapshot, review, time.monotonic(), recorded=not _is_plain_read(snapshot))
        if not permit.recorded:
            return permit
    try:
        ruling = await gate.db.change(snapshot.run.id, lambda tx: decide(tx, snapshot, review))
    except DatabaseDown:
        if permit:  # it may have committed, and then nobody else could say that it was never sent
            gate.spawn(_store(gate, permit, _NEVER_SENT, late=True))
        raise
    if isinstance(ruling, Attempt):
        assert permit
        return permit
    return ruling


def _is_plain_read(snapshot: CallSnapshot) -> bool:
    """Such a read is safe to lose and shares nothing, so its attempt is recorded with its outcome."""
    tool = snapshot.tool
    if tool is None or snapshot.call.writes or isinstance(tool, Builtin):
        return False
    return tool.contract.max_concurrency is None and tool.contract.retry != "never"


async def _run(gate: Gate, permit: _Permit, args: Any) -> Done | Again:
    call, tool = permit.snapshot.call, permit.snapshot.tool
    assert tool
    ctx = permit.snapshot.context(gate.deps, permit.review.facts.resource)
    function = tool.hooks["preview"] if call.dry_run else tool.function
    invocation = Invocation(function, args, ctx, permit.began + tool.contract.timeout.total_seconds())

    def outcome() -> Outcome:
        value = invocation.value()
        return outcome_of(value, writes=call.writes, redact=gate.redact, ctx=ctx, discreet=call.discreet)

    async def store_when_it_exits() -> None:
        await asyncio.wait([invocation.exit])
        await _store(gate, permit, outcome(), late=True)

    if await invocation.in_time() or not call.writes:
        return await _store(gate, permit, outcome())
    try:
        return await _store(gate, permit, Outcome("unknown", NO_REPLY, exited=False))
    finally:
        gate.spawn(store_when_it_exits())


async def _store(gate: Gate, permit: _Permit, outcome: Outcome, *, late: bool = False) -> Done | Again:
    """Record an attempt's outcome. If the commit fails, the commit is retried, never the tool."""
    snapshot, intent, seconds = permit.snapshot, permit.review.intent, time.monotonic() - permit.began

    def store(tx: RunTransaction) -> Done | Again:
        call = tx.get(Call, snapshot.call.id)
        attempt = next((each for each in call.attempts if each.token == intent.token), None) if call else None
        if attempt is None and snapshot.call.writes and outcome is not _NEVER_SENT:
            restores.notice_mismatch(tx)  # the database has lost an intent that it had committed
        if call is None:
            return Again()
        if attempt is None and not permit.recorded:
            if call != snapshot.call:  # cancelled or overtaken meanwhile, but it did run
                tx.record_call(call, ReadDiscarded(policy=intent.decision.revision))
                return Again()
            attempt = intents.begin(tx, call, intent, seconds_ago=seconds)
        if attempt is not None and attempt.exited is None:
            outcomes.report(tx, call, attempt, outcome, snapshot.offer.result_bytes, late=late)
        return outcomes.progress(tx, call)

    for failures in itertools.count(1):
        try:
            return await gate.db.change(snapshot.run.id, store)
        except DatabaseDown:
            await asyncio.sleep(lifecycle.jittered(0.2, 2, failures))
    raise AssertionError
