"""Recording the intent, calling the tool, and storing the outcome whatever happens meanwhile."""

import asyncio
import itertools
import secrets
import time
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.activities import pauses
from counterfoil.activities.invocation import Invocation, outcome_of
from counterfoil.activities.review import Facts, Review, party_key, record_decision, tally
from counterfoil.activities.runtime import Draining, Runtime
from counterfoil.activities.scene import Scene
from counterfoil.core import lifecycle
from counterfoil.core.calls import TOOK_EFFECT, Attempt, Call, State
from counterfoil.core.contract import Contract
from counterfoil.core.failures import Code, Failure
from counterfoil.core.lifecycle import NO_REPLY, Outcome
from counterfoil.core.wire import Next
from counterfoil.ledger import approvals, outcomes, restores
from counterfoil.ledger.inbox import proceed
from counterfoil.ledger.status import wake
from counterfoil.ledger.trail import audit_call
from counterfoil.store import usage
from counterfoil.store.database import DatabaseDown
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.tool import Tool

_DUPLICATE = Failure(code=Code.DUPLICATE, message="Another call has already done this, so it was not made.")
_NEVER_SENT = Outcome("none", NO_REPLY)


@dataclass(frozen=True)
class Claim:
    """The right to make one attempt."""

    token: str
    began: float  # on the monotonic clock, and before the ledger's: our deadline is never the later one
    review: Review
    recorded: bool


async def claim(rt: Runtime, scene: Scene, tool: Tool, review: Review) -> Claim | Next | None:
    if rt.draining:
        raise Draining
    contract = tool.contract
    # A plain read is safe to lose, so its attempt is recorded with its outcome, in one commit.
    first = scene.call.writes or contract.max_concurrency is not None or contract.retry == "never"
    claimed = Claim(secrets.token_hex(4), time.monotonic(), review, recorded=first)
    if not first:
        return claimed
    try:
        return await rt.db.change(scene.run.id, lambda tx: _claim(rt, tx, scene, contract, claimed))
    except DatabaseDown:  # it may have committed, and then nobody else could say that it was never sent
        rt.spawn(_store(rt, scene, claimed, _NEVER_SENT, late=True))
        raise


def _claim(
    rt: Runtime, tx: RunTransaction, scene: Scene, contract: Contract, claim: Claim
) -> Claim | Next | None:
    call, review, cap = tx.call(scene.call.id), claim.review, contract.max_concurrency
    if scene.item and not call.doubts:
        approvals.strike_revoked(tx, tx.item(scene.item.id))
    if not scene.still_holds(tx):
        return None
    replanned = call.model_copy(update={"plan": review.decision.plan})
    if lifecycle.next_step(replanned, replace(scene.situation, now=tx.now))[0] is not scene.step:
        record_decision(tx, scene, review)  # policy has grown more careful, or the key has aged meanwhile
        return None
    if review.facts.business_key or review.windows or cap:
        tx.lock(f"tool:{contract.ledger_name}")
    if rival := rival_for_key(tx, call, review.facts):
        return yield_to(tx, call, rival)
    if cap and usage.in_flight(tx, contract.ledger_name) >= cap:
        return pauses.wait(tx, call.id, "capacity", f"{call.tool} has {cap} attempts in flight", poll=10)
    windows = review.windows if call.writes else {}
    if windows and usage.grew(review.input["usage"], tally(tx, scene, review.facts, windows), windows):
        return None
    _begin(rt, tx, scene, review, claim.token, tx.now)
    return claim


def rival_for_key(tx: RunTransaction, call: Call, facts: Facts) -> State | None:
    if facts.business_key is None or call.dry_run or call.doubts:
        return None
    return usage.holder_state(tx, facts.business_key, call.id)


def yield_to(tx: RunTransaction, call: Call, rival: State) -> Next:
    if rival not in TOOK_EFFECT:
        why = f"Another {call.tool} call with the same business key is not settled"
        return pauses.wait(tx, call.id, "business_key", why, poll=30)
    outcomes.refuse(tx, call, _DUPLICATE)
    return pauses.done(tx)


def _begin(
    rt: Runtime, tx: RunTransaction, scene: Scene, review: Review, token: str, started: float
) -> Attempt:
    assert scene.tool
    call, contract, facts = tx.call(scene.call.id), scene.tool.contract, review.facts
    record_decision(tx, scene, review)
    call.key = scene.key
    if not call.doubts:  # otherwise it keeps what it reserved for the attempt in doubt
        call.amount = facts.amount and float(facts.amount)  # SQLite's integers end at 2**63
        if call.writes:
            call.person, call.party = tx.run.person, party_key(tx, facts.party)
            call.business_key = call.wanted_key = facts.business_key
    if call.writes:
        call.reserved_at = tx.now  # a resend counts in the window in which it may land
    attempt = Attempt(
        token=token,
        worker=rt.pulse.worker,
        started=started,
        deadline=started + contract.timeout.total_seconds(),
        contract=contract.digest,
        retry=contract.retry,
        late_window=contract.late_window.total_seconds(),
        key_lifetime=contract.key_lifetime.total_seconds(),
    )
    lifecycle.begin(call, attempt)
    proceed(tx, call.id)
    if call.writes and not scene.forgotten:
        audit_call(tx, call, "attempt_started", attempt=len(call.attempts), key=call.key, retry=attempt.retry)
    return attempt


def assume_sent(rt: Runtime, tx: RunTransaction, scene: Scene, review: Review) -> Next | None:
    """Enter the attempt that a restored database may have forgotten, as one whose reply was lost."""
    call, run = tx.call(scene.call.id), tx.run
    tx.lock(f"tool:{call.ledger_name}")
    if rival := rival_for_key(tx, call, review.facts):
        return yield_to(tx, call, rival)
    # A call that was proposed anew, or that an approver could have edited, may have had another key.
    editable = not call.attempts and (call.item_id or review.decision.requirements)
    attempt = _begin(rt, tx, scene, review, secrets.token_hex(4), tx.now)
    if (editable or call.number > run.restored_calls) and attempt.retry != "idempotent":
        attempt.retry = "never"
    outcomes.assume(tx, call)
    if run.doubted == "next":
        run.doubted = None
    return None


async def run(rt: Runtime, scene: Scene, claim: Claim, args: Any) -> Next | None:
    assert scene.tool
    tool, ctx = scene.tool, scene.context(rt.deps, claim.review.facts.resource)
    function = tool.hooks["preview"] if scene.call.dry_run else tool.function
    invocation = Invocation(function, args, ctx, claim.began + tool.contract.timeout.total_seconds())

    def outcome() -> Outcome:
        call = scene.call
        return outcome_of(
            invocation.value(), writes=call.writes, redact=rt.redact, ctx=ctx, discreet=call.discreet
        )

    async def store_when_it_exits() -> None:
        await asyncio.wait([invocation.exit])
        await _store(rt, scene, claim, outcome(), late=True)

    if await invocation.in_time() or not scene.call.writes:
        return await _store(rt, scene, claim, outcome())
    try:
        return await _store(rt, scene, claim, Outcome("unknown", NO_REPLY, exited=False))
    finally:
        rt.spawn(store_when_it_exits())


async def _store(
    rt: Runtime, scene: Scene, claim: Claim, outcome: Outcome, *, late: bool = False
) -> Next | None:
    """If the commit fails, the commit is retried, never the tool."""
    seconds = time.monotonic() - claim.began

    def store(tx: RunTransaction) -> Next | None:
        call = tx.get(Call, scene.call.id)
        attempt = next((a for a in call.attempts if a.token == claim.token), None) if call else None
        if attempt is None and scene.call.writes and outcome is not _NEVER_SENT:
            restores.notice_mismatch(tx)  # the database has lost an intent that it had committed
        if call is None:
            return None
        if attempt is None and not claim.recorded:
            if call != scene.call:  # cancelled or overtaken meanwhile, but it did run
                audit_call(tx, call, "read_discarded", policy=claim.review.decision.revision)
                return None
            attempt = _begin(rt, tx, scene, claim.review, claim.token, tx.now - seconds)
        if attempt is not None and attempt.exited is None:
            if late or attempt.effect is not None:
                wake(tx, call.thread)
            outcomes.record(tx, call, attempt, outcome, scene.result_bytes)
        return pauses.done(tx) if call.ended else None

    for failures in itertools.count(1):
        try:
            return await rt.db.change(scene.run.id, store)
        except DatabaseDown:
            await asyncio.sleep(lifecycle.jittered(0.2, 2, failures))
    raise AssertionError
