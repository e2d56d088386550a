"""How the peers on Temporal are run: sandboxed but imported once, started eagerly, and without gzip."""

import os
import uuid

from temporalio.client import Client
from temporalio.service import GrpcCompression
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from benchmarks.peers import workload


async def measure(workflow, *, client_plugins, **worker_options):
    client = await Client.connect(
        os.environ["TEMPORAL_ADDRESS"], plugins=client_plugins, grpc_compression=GrpcCompression.NONE
    )
    queue = uuid.uuid4().hex[:11]
    runner = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_all_modules())

    async def run(id, task, tools):
        options = {"id": id, "task_queue": queue, "request_eager_start": True}
        return await client.execute_workflow(workflow.run, args=[task, tools], **options)

    async with Worker(
        client, task_queue=queue, workflows=[workflow], workflow_runner=runner, **worker_options
    ):
        await workload.measure(run, client)
