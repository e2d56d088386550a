"""Finding Temporal, connecting to it, and saying so when that fails."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from counterfoil.core.errors import SetupError
from counterfoil.settings import Settings

RPC_TIMEOUT = timedelta(seconds=10)


async def connect_temporal(settings: Settings) -> Client:
    config = ClientConfig.load_client_connect_config()
    address = settings.temporal_address or config.get("target_host") or settings.dev.temporal_address
    config["target_host"] = address = address or "localhost:7233"
    try:
        async with asyncio.timeout(5):
            return await Client.connect(**config, identity=f"{os.getpid()}@{os.uname().nodename}")
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise SetupError(
            f"Cannot reach Temporal at {address}. Start `counterfoil dev APP` in this folder, "
            "or set TEMPORAL_ADDRESS."
        ) from error


@contextmanager
def explained(consequence: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        cause = error.message.partition("\n")[0][:200]
        raise SetupError(f"Temporal did not take the request ({cause}). {consequence}") from error
