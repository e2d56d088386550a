import asyncio
import os
import socket
from datetime import timedelta
from uuid import uuid4

import httpx
import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from counterfoil.core.errors import SetupError
from counterfoil.worker.dev_server import dev_server


@workflow.defn(sandboxed=False)
class Nap:
    @workflow.run
    async def run(self) -> str:
        await workflow.sleep(timedelta(milliseconds=50))
        return "rested"


async def test_runs_carry_on_after_a_restart_on_another_port(tmp_path):
    async with dev_server(tmp_path) as first:
        client = await Client.connect(first.address)
        await client.start_workflow(Nap.run, id="nap", task_queue="naps")
        async with httpx.AsyncClient(base_url=first.ui_url, trust_env=False) as ui, asyncio.timeout(60):
            while not (await ui.get("/api/v1/namespaces/default/workflows/nap")).is_success:
                await asyncio.sleep(0.1)
        with pytest.raises(SetupError, match="already running"):
            async with dev_server(tmp_path):
                pass
    with pytest.raises(ProcessLookupError):
        os.kill(first.pid, 0)

    old_port = int(first.address.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", old_port)):
        async with dev_server(tmp_path, ui=False) as second:
            assert second.ui_url is None
            client = await Client.connect(second.address)
            async with Worker(client, task_queue="naps", workflows=[Nap]):
                assert await client.get_workflow_handle("nap").result() == "rested"


async def test_a_workflow_can_start_eagerly(temporal_address):
    client, name = await Client.connect(temporal_address), uuid4().hex
    async with Worker(client, task_queue=name, workflows=[Nap]):
        await client.execute_workflow(Nap.run, id=name, task_queue=name)  # the worker is up once this ends
        handle = await client.start_workflow(Nap.run, id=name, task_queue=name, request_eager_start=True)
        assert await handle.result() == "rested"
    assert getattr(handle, "__temporal_eagerly_started")


async def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SetupError, match=f"cannot listen on port {port}"):
            async with dev_server(tmp_path, ui=False, port=port):
                pass


async def test_a_server_that_cannot_start_points_to_its_log_and_keeps_the_data(tmp_path):
    damaged = "This is not a database. " * 100
    (tmp_path / "temporal.db").write_text(damaged)
    with pytest.raises(SetupError, match=r"Temporal did not start \(.*not a database.*temporal\.log"):
        async with dev_server(tmp_path):
            pass
    assert (tmp_path / "temporal.db").read_text() == damaged
