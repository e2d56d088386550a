"""Recording what reached a workflow from outside: decisions, and a cancel."""

from functools import partial

from counterfoil.activities.runtime import Runtime
from counterfoil.core.calls import Call, run_of
from counterfoil.core.errors import Refused
from counterfoil.core.steps import Done, Ended
from counterfoil.core.values import JsonObject, compact
from counterfoil.core.wire import Request
from counterfoil.gate.submit import freeze
from counterfoil.ledger import actions, restores, runs
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.tools.arguments import InvalidArguments, parse


async def record_decisions(rt: Runtime, request: Request) -> Done | Ended:
    def record(tx: RunTransaction) -> Done | Ended:
        if not runs.exists(tx, run_of(request["id"])):
            return Done()
        restores.notice_if_behind(tx, request["mark"])
        for signal in request["signals"]:
            actions.receive(tx, signal, partial(_edit, rt))
        return Done()

    return await rt.db.write(record)


def _edit(rt: Runtime, tx: RunTransaction, call: Call, edits: JsonObject) -> None:
    tool = rt.offer(tx.run, call.thread).tool_for(call)
    if tool is None or call.attempts:
        raise Refused("This call can no longer be edited. Approve or reject it as it is.")
    try:
        freeze(tx.run, call, tool, parse(compact(call.written | edits)))
    except InvalidArguments as error:
        raise Refused(f"The edit is not valid. {error}") from None


async def record_cancel(rt: Runtime, request: Request) -> Done | Ended:
    def record(tx: RunTransaction) -> Done | Ended:
        if runs.exists(tx, run_of(request["id"])):
            restores.notice_if_behind(tx, request["mark"])  # or a forgotten write would end as never sent
            runs.cancel(tx, None)
            return Done()
        return Ended(status="cancelled", code="cancelled", summary="Cancelled in Temporal.")

    return await rt.db.write(record)
