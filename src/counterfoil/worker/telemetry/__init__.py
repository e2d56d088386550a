"""Metrics, traces and step logs.

All three are read off the audit records after each commit. So a replay or a retried activity counts
nothing twice, and no fault here can reach the gate.
"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from temporalio.worker import Interceptor, WorkflowInterceptorClassInput

from counterfoil.activities.runtime import Runtime
from counterfoil.client import Client
from counterfoil.settings import Settings
from counterfoil.store.transaction import Transaction
from counterfoil.worker import logs
from counterfoil.worker.notifier import Queues
from counterfoil.worker.telemetry import traces
from counterfoil.worker.telemetry.steps import Committed, log_step, steps_of
from counterfoil.workflows.display import WEB_URL

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(rt: Runtime, client: Client, queues: Queues) -> AsyncIterator[None]:
    logs.redactors.add(rt.redact)
    workflows = await client.workflows()
    if not await workflows.attributes.register():
        fix = f"Runs work without them. To search by agent or wait, run: {workflows.attributes.command}"
        log.warning("search_attributes_missing", extra={"fix": fix})
    listeners: list[Callable[[Committed], None]] = [log_step]

    def observe(tx: Transaction) -> None:
        for step in steps_of(tx, rt.app):
            for listener in listeners:
                listener(step)

    async with AsyncExitStack() as stack:
        if address := rt.settings.metrics_address:
            from counterfoil.worker.telemetry import endpoint, metrics

            counters = metrics.Counters(rt.app)
            listeners.append(counters.count)
            await stack.enter_async_context(
                endpoint.serving(address, rt, workflows.temporal, counters, queues)
            )
        if spans := await stack.enter_async_context(traces.exporting(rt)):
            listeners.append(spans.add)
        rt.db.observers.append(observe)
        stack.callback(rt.db.observers.remove, observe)
        yield


class Links(Interceptor):
    """Tells workflows where the web inbox is now, which their history need not hold."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[WEB_URL] = self._web_url

    def _web_url(self) -> str | None:
        return self._settings.inbox_url  # `dev` says so after its worker starts
