"""Whether a workflow and this database speak of the same run, and what to do when they do not."""

from counterfoil.activities import pauses, replies
from counterfoil.core.calls import run_of
from counterfoil.core.values import visible
from counterfoil.core.wire import Next, Request, position
from counterfoil.ledger import restores, runs
from counterfoil.store.run_transaction import RunTransaction

_REFUSED: Next = {
    "end": {
        "status": "failed",
        "code": "start_refused",
        "summary": "This workflow was not started by a Counterfoil client with the deployment's secret.",
    }
}
_LOST: Next = {"wait": {"kind": "stuck", "why": restores.MISSING, "seconds": 30, "parked": True}}


def in_order(tx: RunTransaction, run_id: str, request: Request) -> bool:
    return runs.exists(tx, run_id) and _is_genuine(tx, request) and tx.has_seen(request["mark"])


def _is_genuine(tx: RunTransaction, request: Request) -> bool:
    ticket = request["ticket"]
    if ticket["digest"] != runs.ticket_digest(tx.run):
        return False
    # Checked once, so that a run may outlive the secret that signed its start.
    return tx.run.verified or runs.is_signed(tx, tx.run.id, ticket)


def deal_with(tx: RunTransaction, request: Request, task_queue: str) -> Next:
    run_id, ticket, mark = run_of(request["id"]), request["ticket"], request["mark"]
    signed, exists = runs.is_signed(tx, run_id, ticket), runs.exists(tx, run_id)
    if exists and _is_genuine(tx, request) and mark.startswith(tx.identity.id):
        restores.notice_mismatch(tx)
        item = restores.mismatch_item(tx)
        return pauses.wait_at(tx, request["id"], item) if item else replies.standing(tx, request["id"])
    if not signed and position(mark) <= 1:
        tx.audit_deployment("start_refused", actor="temporal", run=visible(run_id[:200]))
        return _REFUSED
    if signed and not exists:
        restores.stand_in(tx, run_id, ticket, task_queue)
    elif not (exists and signed):
        return _LOST
    if tx.run.stopping:
        return replies.standing(tx, run_id)
    if item := restores.mismatch_item(tx):
        pauses.wait_at(tx, run_id, item)
    return _LOST  # with no mark: the workflow keeps its own, for when the right database is back
