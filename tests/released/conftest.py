"""A deployment of 0.1.0 whose worker died on a busy day, started again on today's code."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass

import pytest
import pytest_asyncio

from counterfoil import Client
from counterfoil.testing import Stack
from counterfoil.worker.dev_server import dev_server
from tests.imports.kit import Recorder
from tests.released.app import ANA, SECRET, TASK_QUEUE, Bank, app_on, script
from tests.released.stored import Stored
from tests.support.bank import until


@dataclass
class Upgraded:
    stored: Stored
    opened: dict  # the runs and items as today's code showed them before any worker had run
    client: Client
    bank: Bank
    shop: Recorder
    channel: Recorder

    async def item(self, run_id, kind):
        [item] = await until(lambda: self.client.inbox(run_id=run_id, kind=kind))
        return item

    async def completed(self, run_id):
        async with asyncio.timeout(60):
            view = await self.client.run(run_id).result()
        assert (view.status, view.output) == ("completed", "Done."), view.summary
        return view

    async def attempt(self, step, by=ANA):
        """The call of a new run, once that has ended or parked."""
        run = await self.client.start("clerk", script(step), by=by)
        return (await run.wait()).calls[0]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COUNTERFOIL_SECRET", SECRET)
        patch.setenv("COUNTERFOIL_TASK_QUEUE", TASK_QUEUE)
        yield patch


@pytest.fixture(scope="module")
def open_copy(kind, environment, request, tmp_path_factory):
    """Unpacks a scene's database, and points the environment at it."""
    with ExitStack() as copies:

        def open_copy(scene):
            stored, home = Stored(scene, kind), tmp_path_factory.mktemp(scene)
            url = copies.enter_context(stored.database(home, request))
            stored.bring_forward(url)
            environment.setenv("COUNTERFOIL_HOME", str(home))
            environment.setenv("COUNTERFOIL_DATABASE_URL", url)
            return stored, home, url

        yield open_copy


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def upgraded(open_copy, environment):
    """Tests share it, so each keeps to runs and invoices of its own."""
    stored, home, url = open_copy("busy_day")
    stored.unpack("temporal.db", home)
    async with AsyncExitStack() as running:
        temporal = await running.enter_async_context(dev_server(home, ui=False))
        shop, channel = running.enter_context(Recorder()), running.enter_context(Recorder())
        environment.setenv("TEMPORAL_ADDRESS", temporal.address)
        environment.setenv("SHOP_URL", shop.url)
        environment.setenv("SHOP_TOKEN", "shop-token")
        async with await Client.connect() as client:
            runs = {run.id: await client.show(run.id) for run in await client.runs(limit=200)}
            opened = {"runs": runs, "items": {item.id: item for item in await client.inbox()}}
        bank = Bank(stored.notes["books"])
        stack = Stack(
            app_on(bank),
            waits=None,
            database_url=url,
            secret=SECRET,
            task_queue=TASK_QUEUE,
            temporal_address=temporal.address,
            notify=f"@jo={channel.url.replace('http:', 'json:')}",
        )
        await running.enter_async_context(stack)
        yield Upgraded(stored, opened, stack.client, bank, shop, channel)
