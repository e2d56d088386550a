from contextlib import AsyncExitStack

import pytest

from counterfoil.policies import engine
from counterfoil.settings import Settings
from tests.policies.support import TOOLS, write_rules


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(engine, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(engine, "CONNECT_SECONDS", 0)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "policies"


@pytest.fixture
async def policy_of(folder):
    """Opens a real OPA on the given rules, or on none."""
    async with AsyncExitStack() as stack:

        async def start(rules=None, **settings):
            folders = [] if rules is None else [write_rules(folder, rules)]
            return await stack.enter_async_context(engine.open_policy(TOOLS, folders, Settings(**settings)))

        yield start
