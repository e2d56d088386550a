"""Reading, in order, the audit records of whatever a run has seen or sent."""

from collections.abc import Iterator

from sqlalchemy import bindparam, or_, select

from counterfoil.core.calls import Call
from counterfoil.core.events.calls import AttemptStarted, CallEnded
from counterfoil.core.events.runs import FileAdded, InputAccepted, MessageSent, RunRequested
from counterfoil.core.values import loads
from counterfoil.store import records
from counterfoil.store.prepared import Prepared
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import audit, calls

_AT_ONCE = 200
_KINDS = (RunRequested, InputAccepted, MessageSent, FileAdded, AttemptStarted, CallEnded)
_EVENTS = Prepared(
    select(audit.c.position, audit.c.event, audit.c.body)
    .where(audit.c.chain == bindparam("run"), audit.c.position > bindparam("after"))
    .where(audit.c.position <= bindparam("last"), or_(*(audit.c.event == kind.stored_as for kind in _KINDS)))
    .order_by(audit.c.position)
    .limit(_AT_ONCE)
)
_CALL = Prepared(select(calls.c.data, calls.c.answer).where(calls.c.id == bindparam("id")))


def since(tx: RunTransaction, after: int) -> Iterator[tuple[str, Call | None, str | None]]:
    """Each such event after that position in the run's chain, with its call and that call's answer."""
    while rows := tx.rows(_EVENTS, run=tx.run.id, after=after, last=tx.run.audit_length):
        events = [(event, loads(body).get("call")) for _, event, body in rows]
        about = {
            id: (records.read(Call, data), answer)
            for id in {id for _, id in events if id}
            for data, answer in tx.rows(_CALL, id=id)
        }
        yield from ((event, *about.get(id, (None, None))) for event, id in events)
        if len(rows) < _AT_ONCE:
            return
        after = rows[-1][0]
