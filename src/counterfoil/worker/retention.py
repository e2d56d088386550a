"""Erasing runs that ended longer ago than COUNTERFOIL_RETENTION_DAYS."""

from contextlib import suppress
from functools import partial

from counterfoil.activities.runtime import Runtime
from counterfoil.core.errors import Refused
from counterfoil.ledger import erasure
from counterfoil.store.database import Database
from counterfoil.store.erasure import clear_journal, past_retention
from counterfoil.worker.chores import Chore


def chores(rt: Runtime) -> list[Chore]:
    days = rt.settings.retention_days
    return [] if days is None else [Chore("retention", partial(_erase_old_runs, rt.db, days), every=600)]


async def _erase_old_runs(db: Database, days: float) -> None:
    while due := await db.read(lambda tx: past_retention(tx, days, limit=100)):
        for run_id in due:
            with suppress(Refused):  # a message has just reopened it
                await db.change(run_id, lambda tx: erasure.erase(tx, None))
        await db.read(clear_journal)
