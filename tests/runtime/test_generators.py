from functools import partial

import pytest

from counterfoil import tool
from counterfoil.core.errors import ContractError
from tests.support.bank import Bank, Payment


def streams(args: Payment, ctx):
    yield "paid"


async def streams_async(args: Payment, ctx):
    yield "paid"


async def streams_plain_parameters(cents: int, ctx):
    yield "paid"


class Streamer:
    async def __call__(self, args: Payment, ctx):
        yield "paid"


@pytest.mark.parametrize(
    "function", [streams, streams_async, streams_plain_parameters, partial(streams), Streamer()]
)
def test_a_generator_is_refused_as_a_tool_and_as_each_hook(function):
    with pytest.raises(ContractError, match=r"Tool pay: its function has `yield`.*Return the result"):
        tool(side_effect="write", name="pay", description="Pays.")(function)
    for hook in ("resource", "preview", "reconcile", "undo"):
        with pytest.raises(ContractError, match=f"its .{hook} hook has `yield`"):
            getattr(Bank().pay_tool(), hook)(function)
