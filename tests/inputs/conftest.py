from datetime import UTC, datetime

import pytest
import pytest_asyncio

from counterfoil.testing import Stack
from tests.inputs.desk import Desk

MONDAY = datetime(2027, 1, 4, 12, tzinfo=UTC)


def brief(run):
    if run.labels.get("brief") == "broken":
        raise KeyError("team")
    return f"Pay {run.input.invoice_no} for {run.principal.id} in {run.run_id}. Labels: {run.labels}."


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("rules"), instructions=brief)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(desk, temporal_address):
    async with Stack(desk.app, temporal_address=temporal_address, now=MONDAY) as stack:
        yield stack
