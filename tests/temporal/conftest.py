import pytest_asyncio

from tests.temporal.company import Company


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def company(temporal_address):
    async with Company().open(temporal_address) as opened:
        yield opened
