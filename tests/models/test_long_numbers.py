import json
from decimal import Decimal

import pytest

from counterfoil.tools.arguments import parse
from tests.models.talk import Talk
from tests.support import model_server
from tests.support.model_server import Says

LONG = "1234567890.123456789012"


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
async def test_a_long_number_leaves_the_provider_whole_and_goes_back_whole(
    server, connect, format, monkeypatch
):
    class Verbatim:
        """The server's `json`, writing the stand-in as the long number, which it could not hold."""

        loads = staticmethod(json.loads)
        dumps = staticmethod(lambda value: json.dumps(value).replace("777.25", LONG))

    monkeypatch.setattr(model_server, "json", Verbatim)
    server.replies.append(Says(calls=[("call_a", "refund", '{"amount": 777.25}')]))
    talk, model = Talk(), connect(format)
    [proposal] = (await talk.ask(model)).calls
    assert parse(proposal.arguments) == {"amount": Decimal(LONG)}
    await talk.ask(model)
    assert LONG in json.dumps(server.requests[1])
