import pytest

from tests.gateways.desk import Desk


@pytest.fixture(scope="module")
def desk(server_loop, temporal_address):
    opening = Desk(server_loop).open(temporal_address=temporal_address)
    with server_loop.wrap_async_context_manager(opening) as opened:
        yield opened
