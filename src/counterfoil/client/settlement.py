"""Saying what became of a write after its tool returned."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from counterfoil.client.base import Connections
from counterfoil.client.decisions import checked_note
from counterfoil.client.views import CallView, whole_call_view
from counterfoil.core import limits
from counterfoil.core.calls import Report, run_of
from counterfoil.core.errors import Refused
from counterfoil.core.files import collected
from counterfoil.core.principal import Principal, check_name
from counterfoil.core.values import Json, size_of
from counterfoil.ledger import settlement
from counterfoil.store.run_transaction import RunTransaction


class Settled(BaseModel):
    """`repeated`: the very same report had come before. `kept`: no call has that reference yet."""

    state: Literal["recorded", "repeated", "kept"]
    call: CallView | None
    contradicted: bool = False  # reports on it disagree, and an item is open


class Settlement(Connections):
    async def settle(
        self,
        call_id: str | None = None,
        *,
        succeeded: bool,
        by: Principal,
        reason: str = "",
        reference: str | None = None,
        tool: str | None = None,
        result: Json = None,
        at: datetime | None = None,
    ) -> Settled:
        """Report that a write settled, or that it bounced or came back. The same report counts once.

        Name the call by its id, or by the back end's `reference`, with `tool` if two back ends may share
        one. `at` is the back end's own time for the event, which puts reports that cross back in order.
        """
        if (call_id is None) == (reference is None):
            raise Refused("Name the call by its id or by its reference, and not by both.")
        if type(succeeded) is not bool:
            raise Refused(f"succeeded is True or False; got {succeeded!r:.60}.")
        if at is not None and (not isinstance(at, datetime) or at.tzinfo is None):
            raise Refused("The time of a report needs its zone, as in 2027-01-31T09:30Z.")
        with collected() as files:
            note = checked_note(reason=reason, result=result)
        if files:
            raise Refused("A report's result cannot hold a file. Return it from the .settlement hook.")
        if size_of(note.reason) > limits.REASON_BYTES:
            raise Refused(f"The reason is over {limits.REASON_BYTES:,} bytes. Shorten it.")
        report = Report(
            succeeded=succeeded,
            reason=note.reason,
            result=note.result,
            by=by.model_copy(update={"attributes": {}}),
            tool=tool,
            at=at.timestamp() if at else None,
        )
        if reference is not None:
            check_name(reference, "A reference")
            call_id = await self.db.write(lambda tx: settlement.route(tx, reference, report))
        if (found := call_id) is None:
            return Settled(state="kept", call=None)

        def record(tx: RunTransaction) -> Settled:
            new = settlement.settle(tx, found, report)
            tx.flush()
            return Settled(
                state="recorded" if new else "repeated",
                call=whole_call_view(tx, tx.call(found)),
                contradicted=any(item.unsettled == "contradicted" for item in tx.open_items(found)),
            )

        return await self._change(run_of(found), record)
