"""Asking a tool's `.settlement` hook what became of a pending write."""

from dataclasses import replace

from counterfoil.core.calls import Call, Report, State, run_of
from counterfoil.core.values import Json, loads
from counterfoil.gate.evidence import finding_of, outcome_of
from counterfoil.gate.invocation import consult
from counterfoil.gate.runtime import Gate
from counterfoil.gate.snapshot import CallSnapshot, take_snapshot
from counterfoil.ledger import answers, runs, settlement
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments


async def ask_after(gate: Gate, call_id: str) -> bool:
    """Ask once, and record a final answer. Returns whether the write is no longer pending."""

    def read(tx: RunTransaction) -> tuple[CallSnapshot, Json] | None:
        call = tx.get(Call, call_id) if runs.exists(tx, run_of(call_id)) else None
        if call is None or call.state is not State.PENDING:
            return None
        return take_snapshot(gate, tx, call), answers.result_of(tx, call_id)

    if (found := await gate.db.read(read)) is None:
        return True
    if (report := await _report_of_hook(gate, *found)) is None:
        return False

    def record(tx: RunTransaction) -> None:
        call = tx.call(call_id)
        if call.state is State.PENDING:  # otherwise a webhook came first, and this answer may be older
            settlement.hear(tx, call, report)

    await gate.db.change(run_of(call_id), record)
    return True


async def _report_of_hook(gate: Gate, snapshot: CallSnapshot, accepted: Json) -> Report | None:
    """None unless the hook gives a result or `Declined`. After a deploy, there may be no hook to ask."""
    tool, call = snapshot.tool, snapshot.call
    if tool is None or "settlement" not in tool.hooks:
        return None
    try:
        args = snapshot.args()
    except InvalidArguments:
        return None
    ctx = replace(snapshot.context(gate.deps, next_attempt=False), reference=call.reference, result=accepted)
    value = await consult(tool.hooks["settlement"], args, ctx, tool.contract.timeout.total_seconds())
    outcome = outcome_of(value, writes=True, redact=gate.redact, ctx=ctx, discreet=call.discreet)
    match finding_of(value), outcome.effect:
        case "found", "succeeded":
            return Report(succeeded=True, result=loads(outcome.result))
        case "declined", _ if outcome.failure:
            return Report(succeeded=False, reason=outcome.failure.message)
    return None
