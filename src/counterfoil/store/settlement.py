"""Finding a write by its back end's reference, and keeping the reports that come before it has one."""

import secrets

from sqlalchemy import bindparam, select

from counterfoil.core.calls import Call, Report, State
from counterfoil.store import records
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import calls, early_reports
from counterfoil.store.transaction import Transaction

KEPT_DAYS = 30  # for a report that no call has claimed

_BY_REFERENCE = select(calls.c.id, calls.c.data).where(calls.c.reference_key == bindparam("key"))
_EARLY = select(early_reports.c.id, early_reports.c.data).where(
    early_reports.c.reference_key == bindparam("key")
)


def lock(tx: Transaction, reference_key: str) -> None:
    """Order a report with the return of the tool that it is about."""
    tx.lock(f"reference:{reference_key}")


def with_reference(tx: Transaction, reference_key: str) -> list[Call]:
    return list(tx.find(Call, _BY_REFERENCE, key=reference_key))


def has_pending(tx: RunTransaction) -> bool:
    pending = select(calls.c.id).where(calls.c.run_id == tx.run.id, calls.c.state == State.PENDING)
    return tx.scalar(pending.limit(1)) is not None


def keep_early(tx: Transaction, reference_key: str, report: Report) -> None:
    tx.execute(early_reports.delete().where(early_reports.c.received_at < tx.now - KEPT_DAYS * 86_400))
    data = report.model_dump_json(exclude_defaults=True, round_trip=True)
    tx.insert(
        early_reports, id=secrets.token_hex(8), reference_key=reference_key, received_at=tx.now, data=data
    )


def early(tx: Transaction, reference_key: str) -> dict[str, Report]:
    """The reports kept under this reference, oldest first, by their ids."""
    rows = tx.execute(_EARLY.order_by(early_reports.c.received_at), key=reference_key)
    return {id: records.read(Report, data) for id, data in rows}


def drop_early(tx: Transaction, id: str) -> None:
    tx.execute(early_reports.delete().where(early_reports.c.id == id))
