"""What a contract file marks as untrusted, and which arguments its resource hook is seen to read."""

import pytest

from counterfoil.gate.watching import watched
from tests.imports.kit import by_name, connected, context, edit

LOOK = {"tool": "order_get", "args": {"order_id": "${args.order_id}"}, "at": "order"}


@pytest.mark.parametrize(
    ("untrusted", "own", "of_its_user"),
    [
        (False, set(), set()),
        (["note"], {"note"}, {"note"}),
        (["order"], {"order"}, {"*"}),
        (True, set(), {"*"}),
    ],
)
def test_a_hook_takes_the_marks_of_the_tool_that_it_calls(shop, untrusted, own, of_its_user):
    edit(shop, order_get={"untrusted": untrusted}, refund_create={"resource": LOOK})
    tools = by_name(shop)
    assert tools["order_get"].contract.untrusted is (untrusted is True)
    assert (tools["order_get"].untrusted_fields, tools["refund_create"].untrusted_fields) == (
        own,
        of_its_user,
    )


async def test_a_resource_hook_reads_only_the_arguments_that_it_refers_to(shop, service):
    edit(shop, refund_create={"resource": LOOK})
    service.answers(200, {"order": {"total": 9}})
    async with connected(shop) as tools:
        with watched({"order_id": "o1", "amount_cents": 5}) as (args, read):
            await tools["refund_create"].hooks["resource"](args, context())
    assert read == ["o1"]
