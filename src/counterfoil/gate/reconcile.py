"""Asking a tool's reconciler whether an uncertain call took effect."""

from counterfoil.core.calls import Lookup
from counterfoil.core.failures import Code
from counterfoil.core.steps import Again, Done
from counterfoil.gate import files
from counterfoil.gate.evidence import finding_of, outcome_of
from counterfoil.gate.facts import NoFacts, arguments_of, ask_hook
from counterfoil.gate.invocation import consult
from counterfoil.gate.runtime import Gate
from counterfoil.gate.snapshot import CallSnapshot, take_snapshot
from counterfoil.ledger import lookups, outcomes, settlement
from counterfoil.store.run_transaction import RunTransaction


async def look_up(gate: Gate, snapshot: CallSnapshot) -> Done | Again:
    """Ask the reconciler once, and record what it found."""
    tool, seen = snapshot.tool, snapshot.call
    assert tool
    try:
        resource, blind = (await ask_hook(gate, snapshot, "resource"))[0], False
    except NoFacts as error:  # the write may itself have removed the record
        resource, blind = None, error.failure.code is not Code.NOT_FOUND
    ctx = snapshot.context(gate.deps, resource, next_attempt=False)
    value = await consult(
        tool.hooks["reconcile"],
        await arguments_of(gate, snapshot),
        ctx,
        tool.contract.timeout.total_seconds(),
    )
    if blind and finding_of(value) == "not_applied":
        value = None  # it may have taken a record that could not be read for one that is unchanged
    lookup = Lookup(began=snapshot.situation.now, attempts=len(seen.attempts), finding=finding_of(value))
    outcome = None
    if lookup.finding != "not_applied":
        outcome = outcome_of(value, writes=True, redact=gate.redact, ctx=ctx, discreet=seen.discreet)
        await files.keep(gate.db, seen, outcome.files, "result")

    def record(tx: RunTransaction) -> Done | Again:
        call = tx.call(seen.id)
        situation = take_snapshot(gate, tx, call).situation
        lookups.record(tx, seen, lookup, outcome, situation, snapshot.offer.result_bytes)
        settlement.follow_up(tx, call, outcome, tool.contract)
        return outcomes.progress(tx, call)

    return await gate.db.change(seen.run_id, record)
