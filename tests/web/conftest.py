from contextlib import ExitStack

import pytest

from tests.web.office import Office


@pytest.fixture(scope="module")
def open_office(server_loop, temporal_address):
    with ExitStack() as stack:

        def opening(policies=(), **settings):
            office = Office(server_loop, policies).open(temporal_address=temporal_address, **settings)
            return stack.enter_context(server_loop.wrap_async_context_manager(office))

        yield opening


@pytest.fixture(scope="module")
def office(open_office):
    return open_office(temporal_ui_url="http://localhost:8233")
