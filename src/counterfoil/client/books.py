"""Checking the ledger against the back ends' books."""

import os
from collections.abc import Collection
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from counterfoil.client.base import Connections
from counterfoil.core.errors import Refused
from counterfoil.core.redaction import Redactor
from counterfoil.store.setup import deployment_secrets

if TYPE_CHECKING:
    from counterfoil.app import App
    from counterfoil.gate.books import BooksReport


class Books(Connections):
    async def reconcile(
        self,
        app: "App",
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        tools: Collection[str] = (),
    ) -> list["BooksReport"]:
        """Compare each tool that has a `.statement` hook with its statement, as workers do daily.

        The hooks run in this process, under the app's lifespan. By default the period runs from where the
        last check left off until now. A time with no zone is in UTC.
        A hook that fails gives a report with a `problem`.
        """
        from counterfoil.gate.books import Check  # listings need not import the gate

        chosen = _chosen(app, [tools] if isinstance(tools, str) else tools)
        start, end = _seconds(since, "since"), _seconds(until, "until")
        queue, redact = self.settings.task_queue, Redactor(os.environ, *deployment_secrets(self.settings))
        # Under another app's name, every entry would pass for a stranger's and nothing would be found.
        served = await self.db.read(lambda tx: tx.setting(f"tools:{queue}", []))
        if not any(name in served for name in chosen):
            raise Refused(
                f"No worker on the task queue {queue!r} has served {chosen[0]}. "
                "Set COUNTERFOIL_TASK_QUEUE and COUNTERFOIL_DATABASE_URL as the workers have them."
            )
        reports = []
        async with app.lifespan() if app.lifespan else nullcontext() as deps:
            for tool in (app.tools[name] for name in chosen):
                check = Check(self.db, queue, tool, app.undo_of(tool.contract.ledger_name), redact)
                reports.append(await check.run(deps, start, end))
        return reports


def _chosen(app: "App", names: Collection[str]) -> list[str]:
    able = [name for name, tool in app.tools.items() if "statement" in tool.hooks]
    if not able:
        raise Refused("No tool of this app has a .statement hook. Add one with @TOOL.statement.")
    for name in (name for name in names if name not in able):
        raise Refused(f"There is no tool {name!r:.80} with a .statement hook. Use one of: {', '.join(able)}.")
    return [name for name in able if name in names or not names]


def _seconds(moment: datetime | None, name: str) -> float | None:
    if moment is not None and not isinstance(moment, datetime):
        raise Refused(f"{name} is a datetime; got {moment!r:.60}.")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
