from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from counterfoil.activities.runtime import Runtime
from counterfoil.client import Client


@asynccontextmanager
async def serving(rt: Runtime, client: Client) -> AsyncIterator[None]:
    yield
