"""Recording what reached a workflow from outside: decisions, and a cancel."""

from functools import partial

from counterfoil.activities import proposals
from counterfoil.activities.runtime import Runtime
from counterfoil.core.calls import Call, run_of
from counterfoil.core.errors import Refused
from counterfoil.core.values import JsonObject, compact
from counterfoil.core.wire import Next, Request
from counterfoil.ledger import actions, restores, runs
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments, parse


async def record_decisions(rt: Runtime, request: Request) -> Next:
    def record(tx: RunTransaction) -> Next:
        if not runs.exists(tx, run_of(request["id"])):
            return {}
        _notice_restore(tx, request["mark"])
        for signal in request["signals"]:
            actions.receive(tx, signal, partial(_edit, rt))
        return {}

    return await rt.db.write(record)


def _notice_restore(tx: RunTransaction, mark: str) -> None:
    if mark.startswith(tx.identity.id) and not tx.has_seen(mark):
        restores.notice_mismatch(tx)


def _edit(rt: Runtime, tx: RunTransaction, call: Call, edits: JsonObject) -> None:
    tool = rt.tool_of(tx.run, call)
    if tool is None or call.attempts:
        raise Refused("This call can no longer be edited. Approve or reject it as it is.")
    try:
        proposals.freeze(tx.run, call, tool, parse(compact(call.written | edits)))
    except InvalidArguments as error:
        raise Refused(f"The edit is not valid. {error}") from None


async def record_cancel(rt: Runtime, request: Request) -> Next:
    def record(tx: RunTransaction) -> Next:
        if runs.exists(tx, run_of(request["id"])):
            _notice_restore(tx, request["mark"])  # or a forgotten write would end as never sent
            runs.cancel(tx, None)
            return {}
        return {"end": {"status": "cancelled", "code": "cancelled", "summary": "Cancelled in Temporal."}}

    return await rt.db.write(record)
