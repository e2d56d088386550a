import pytest

from tests.mcp.desk import Desk


@pytest.fixture(scope="module")
def desk(server_loop, temporal_address, postgres_server):
    """On PostgreSQL, since `make test` has covered SQLite."""
    with postgres_server.database() as url:
        opening = Desk(server_loop).open(temporal_address=temporal_address, database_url=url)
        with server_loop.wrap_async_context_manager(opening) as desk:
            yield desk
