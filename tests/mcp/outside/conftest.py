import os

import pytest

from tests.mcp.desk import Desk

# None of these frameworks may report home.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture(scope="module")
def desk(server_loop, temporal_address, postgres_server):
    """On PostgreSQL, since `make test` has covered SQLite."""
    with postgres_server.database() as url:
        opening = Desk(server_loop).open(temporal_address=temporal_address, database_url=url)
        with server_loop.wrap_async_context_manager(opening) as desk:
            yield desk
