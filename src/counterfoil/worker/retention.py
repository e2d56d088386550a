"""Erasing this app's runs that ended longer ago than COUNTERFOIL_RETENTION_DAYS."""

from contextlib import suppress
from functools import partial

from counterfoil.activities.runtime import Runtime
from counterfoil.core.errors import Refused
from counterfoil.ledger import erasure
from counterfoil.store.erasure import clear_journal, past_retention
from counterfoil.worker.chores import Chore


def chores(rt: Runtime) -> list[Chore]:
    days = rt.settings.retention_days
    return [] if days is None else [Chore("retention", partial(_erase_old_runs, rt, days), every=600)]


async def _erase_old_runs(rt: Runtime, days: float) -> None:
    db, task_queue = rt.db, rt.settings.task_queue
    while due := await db.read(lambda tx: past_retention(tx, task_queue, days, limit=100)):
        for run_id in due:
            with suppress(Refused):  # a message has just reopened it
                await db.change(run_id, lambda tx: erasure.erase(tx, None))
        await db.read(clear_journal)
