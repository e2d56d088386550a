"""Finding a caller's session and calls, and the gateways that workers have published."""

from sqlalchemy import bindparam, select

from counterfoil.core.calls import Call, State
from counterfoil.core.sessions import Listing
from counterfoil.store.prepared import Prepared
from counterfoil.store.tables import calls, runs
from counterfoil.store.transaction import Transaction

_LATEST = Prepared(
    select(runs.c.id).where(runs.c.session == bindparam("name")).order_by(runs.c.started_at.desc()).limit(1)
)
_BY_KEY = Prepared(select(calls.c.id, calls.c.data).where(calls.c.caller_key == bindparam("key")))
_UNREAD = (
    select(calls.c.id, calls.c.data)
    .join(runs, runs.c.id == calls.c.run_id)
    .where(calls.c.ended_at.is_(None), calls.c.state == State.PROPOSED, calls.c.ledger_name.is_(None))
    .where(runs.c.task_queue == bindparam("queue"))
)


def publish(tx: Transaction, task_queue: str, gateways: dict[str, Listing]) -> None:
    for name in tx.settings(_setting(task_queue, "")):
        tx.drop_setting(name)
    tx.put_setting(f"gateways:{task_queue}", list(gateways))
    for name, listing in gateways.items():
        tx.put_setting(_setting(task_queue, name), listing.model_dump_json())


def listing(tx: Transaction, task_queue: str, gateway: str) -> str | None:
    """The gateway's `Listing` as JSON, if a worker has published one."""
    stored: str | None = tx.setting(_setting(task_queue, gateway))
    return stored


def _setting(task_queue: str, gateway: str) -> str:
    return f"gateway:{task_queue!r}:{gateway}"


def latest_session(tx: Transaction, name: str) -> str | None:
    """The id of the newest run of the session with this private name."""
    run_id: str | None = tx.value(_LATEST, name=name)
    return run_id


def call_with_key(tx: Transaction, caller_key: str) -> Call | None:
    return next(tx.find(Call, _BY_KEY, key=caller_key), None)


def with_unread_calls(tx: Transaction, task_queue: str, seconds: float) -> set[str]:
    """The sessions with a call that no worker has read for so long."""
    return {
        call.run_id
        for call in tx.find(Call, _UNREAD, queue=task_queue)
        if call.proposed_at < tx.now - seconds
    }
