"""Finding the open runs that an operator's act concerns."""

from sqlalchemy import select

from counterfoil.core.runs import OPEN
from counterfoil.store.tables import audiences, runs
from counterfoil.store.transaction import Transaction

_OPEN = select(runs.c.id).where(runs.c.status.in_(OPEN))


def open_runs(tx: Transaction) -> list[str]:
    return list(tx.execute(_OPEN).scalars())


def held_runs(tx: Transaction) -> list[str]:
    held = select(runs.c.id).where(runs.c.status == "waiting", runs.c.data.contains('"kind":"hold"'))
    return list(tx.execute(held).scalars())


def open_runs_of(tx: Transaction, person: str) -> list[str]:
    """The open runs that this person asked for or voted in."""
    asked = _OPEN.where(runs.c.person == person)
    voted = _OPEN.join(audiences, audiences.c.run_id == runs.c.id).where(
        audiences.c.audience == f"voter:{person}"
    )
    return sorted(tx.execute(asked.union(voted)).scalars())
