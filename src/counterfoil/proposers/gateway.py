"""A gateway as a proposer. Its calls come from outside, so a turn only says which of them can go on."""

from collections.abc import Mapping
from dataclasses import replace

from counterfoil.app import Gateway
from counterfoil.core.calls import Call
from counterfoil.core.items import CONSENTS
from counterfoil.core.runs import End, Run, Thread
from counterfoil.core.steps import Again, Proposed, TurnStep, Wait
from counterfoil.core.values import plural
from counterfoil.gate.runtime import Offer
from counterfoil.ledger import approvals, restores, turns
from counterfoil.store.run_transaction import RunTransaction

_CLOSED = Offer({})


class GatewayProposer:
    def __init__(self, gateways: Mapping[str, Gateway]) -> None:
        self._gateways = gateways
        self._offers = {name: Offer(gateway.catalog) for name, gateway in gateways.items()}

    def offer(self, run: Run, thread: str) -> Offer:
        gateway = self._gateways.get(run.agent)
        return self._offers[run.agent] if gateway and gateway.admits(run.principal) else _CLOSED

    def propose(self, tx: RunTransaction, thread: Thread) -> TurnStep | Again:
        """The calls that can go on, and how long until the session should be asked again.

        A call that waits for approval is left out, so that one vote does not stir a thousand others.
        """
        if not tx.writing:
            return Again()
        turns.note_start(tx)
        approvals_due, calls = approvals.tend(tx), tx.open_calls()
        gateway = self._gateways.get(tx.run.agent)
        idle = gateway.idle.total_seconds() if gateway else 0
        busy = bool(calls or restores.mismatch_item(tx))
        if not busy and tx.now >= tx.run.active_at + idle:
            turns.end_thread(tx, thread, End(status="completed", code="completed"))
            return turns.standing(tx, thread.id)
        parked = {call.id: call for call in calls if _waits_for_votes(tx, call)}
        again = tx.now + max(idle, 1) if busy else tx.run.active_at + idle
        seconds = round(max(min(again, approvals_due or again) - tx.now, 0) + 0.001, 3)
        wait = Wait(mark=None, kind="idle", why="Open for more calls", seconds=seconds, parked=False)
        if parked and len(parked) == len(calls) and approvals_due:
            wait = replace(wait, seconds=round(max(approvals_due - tx.now, 0) + 0.001, 3))
        if parked:
            first = tx.run.waiting[next(iter(parked))]
            item = tx.item(first.item_id or "")
            others = f", and {plural(len(parked) - 1, 'more call')} wait" if len(parked) > 1 else ""
            why = approvals.in_words(item) + others
            wait = replace(wait, kind=first.kind, why=why, parked=True, item=item.reference)
        return Proposed(tx.mark, [call for call in calls if call.id not in parked], then=wait)


def _waits_for_votes(tx: RunTransaction, call: Call) -> bool:
    waiting = tx.run.waiting.get(call.id)
    if waiting is None or waiting.kind not in CONSENTS or waiting.item_id is None:
        return False
    return not tx.item(waiting.item_id).stale  # an edit must first be put to policy
