"""Taking work from Temporal, and stopping in order."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

import temporalio.worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from counterfoil.activities.registry import Activities
from counterfoil.activities.runtime import Runtime
from counterfoil.client import Client
from counterfoil.core.errors import SetupError
from counterfoil.store.database import Database
from counterfoil.store.errors import DatabaseDown, SchemaChanged
from counterfoil.worker import agreement, scheduler, telemetry
from counterfoil.workflows.agent_run import AgentRun
from counterfoil.workflows.roll_call import RollCall
from counterfoil.workflows.schedule_tick import ScheduleTick
from counterfoil.workflows.session import Session

_GRACE = timedelta(seconds=5)  # beyond the longest timeout, to store the outcome
_SCHEMA_CHECK = 2.0  # seconds


@asynccontextmanager
async def polling(rt: Runtime, client: Client) -> AsyncIterator[asyncio.Task[None]]:
    activities = Activities(rt)
    grace = max(tool.contract.timeout for tool in rt.app.tools.values()) + _GRACE
    fatal: asyncio.Queue[BaseException] = asyncio.Queue()
    worker = temporalio.worker.Worker(
        (await client.workflows()).temporal,
        task_queue=rt.settings.task_queue,
        workflows=[AgentRun, Session, RollCall, ScheduleTick],
        identity=await agreement.identity(client),
        activities=[*activities.all, *scheduler.activities(client)],
        interceptors=[telemetry.Links(rt.settings)],
        # Our own workflow code keeps no module state, so it need not be imported afresh for each run.
        workflow_runner=SandboxedWorkflowRunner(
            SandboxRestrictions.default.with_passthrough_modules("counterfoil")
        ),
        max_concurrent_activities=rt.settings.max_activities,
        graceful_shutdown_timeout=grace,
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        on_fatal_error=fatal.put,
    )

    async def poll() -> None:
        """After a fatal error the SDK's own shutdown can wait for ever, so this does not wait for it."""
        running, failed = asyncio.create_task(worker.run()), asyncio.create_task(fatal.get())
        outdated = asyncio.create_task(_schema_change(rt.db))
        await asyncio.wait([running, failed, outdated], return_when=asyncio.FIRST_COMPLETED)
        if outdated.done():
            failed.cancel()
            activities.drain()
            await worker.shutdown()
            for unrecordable in rt.tasks:
                unrecordable.cancel()
            raise outdated.result()
        outdated.cancel()
        if error := failed.result() if failed.done() else running.exception():
            cause = str(error.__cause__ or error).partition("\n")[0][:200]
            raise SetupError(f"The worker cannot poll Temporal ({cause}). Mend that and start it again.")
        failed.cancel()

    task = asyncio.create_task(poll())
    try:
        yield task
    finally:
        activities.drain()
        deadline = time.monotonic() + grace.total_seconds()
        await asyncio.sleep(0)
        shutdown = asyncio.create_task(worker.shutdown())
        await asyncio.wait([task])
        shutdown.cancel()
        # A write outlives its activity when the workflow is terminated or reset.
        while rt.tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(rt.tasks, timeout=left)
        for unfinished in rt.tasks:
            unfinished.cancel()
        task.result()


async def _schema_change(db: Database) -> SchemaChanged:
    """Wait until another release migrates the database. This worker would then only fail others' work."""
    while True:
        await asyncio.sleep(_SCHEMA_CHECK)
        try:
            await db.read(lambda tx: tx.now)
        except SchemaChanged as change:
            return change
        except DatabaseDown:
            continue
