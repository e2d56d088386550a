"""The earlier writes that policy may ask about: a run's own, and a party's. They are for reading only."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, select

from counterfoil.core.calls import Call, State
from counterfoil.core.items import Item
from counterfoil.core.runs import Run
from counterfoil.store import records
from counterfoil.store.prepared import Prepared
from counterfoil.store.run_transaction import RunTransaction
from counterfoil.store.tables import calls, items, runs
from counterfoil.store.transaction import Transaction
from counterfoil.store.usage import MEETS_TENANT

_OTHERS_OF_TOOL = (calls.c.ledger_name == bindparam("name"), calls.c.id != bindparam("id"))
_SENT = Prepared(
    select(calls.c.data, calls.c.answer)
    .where(calls.c.run_id == bindparam("run"), calls.c.sent_at.is_not(None), *_OTHERS_OF_TOOL)
    .order_by(calls.c.sent_at.desc(), calls.c.number.desc())
    .limit(bindparam("most"))
)
_FOR_PARTY = (
    select(calls.c.data, runs.c.data, items.c.data)
    .select_from(
        calls.join(runs, runs.c.id == calls.c.run_id).outerjoin(items, items.c.id == calls.c.item_id)
    )
    .where(calls.c.party == bindparam("party"), calls.c.effect_at.is_not(None))
    .where(*_OTHERS_OF_TOOL, MEETS_TENANT)
)
_ALL_FOR_PARTY = Prepared(_FOR_PARTY)
_LATEST_FOR_PARTY = Prepared(_FOR_PARTY.order_by(calls.c.effect_at.desc(), calls.c.id.desc()).limit(1))
_IN_FLIGHT = Prepared(
    select(calls.c.id)
    .where(calls.c.ended_at.is_(None), calls.c.state == State.DISPATCHED.value, MEETS_TENANT)
    .where(calls.c.party == bindparam("party"), calls.c.ledger != bindparam("ledger"))
    .limit(1)
)


class PartyWrite(NamedTuple):
    call: Call
    run: Run
    approval: Item | None


def sent_in_run(tx: RunTransaction, name: str, besides: str, most: int) -> Iterator[tuple[Call, str | None]]:
    """The run's writes of one tool that were sent, newest first, each with its answer."""
    rows = tx.rows(_SENT, run=tx.run.id, name=name, id=besides, most=most)
    return ((records.read(Call, data), answer) for data, answer in rows)


def for_party(
    tx: RunTransaction, name: str, party: str, besides: str, *, latest: bool
) -> Iterator[PartyWrite]:
    """A tool's writes for one party that the run's tenant meets, and that had an effect or still may."""
    statement = _LATEST_FOR_PARTY if latest else _ALL_FOR_PARTY
    for call, run, item in tx.rows(statement, name=name, party=party, id=besides, tenant=tx.run.tenant or ""):
        yield PartyWrite(records.read(Call, call), records.read(Run, run), item and records.read(Item, item))


def in_flight_for_party(tx: RunTransaction, party: str, ledger: str) -> bool:
    """Whether a write of another ledger is being sent for this party now."""
    return bool(tx.rows(_IN_FLIGHT, party=party, ledger=ledger, tenant=tx.run.tenant or ""))


def lock_party(tx: Transaction, party: str) -> None:
    """Keep other writes for this party from being decided until the commit."""
    tx.lock(f"party:{party}")
