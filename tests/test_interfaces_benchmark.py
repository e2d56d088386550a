from functools import partial

from benchmarks.interfaces import catalog, copies, surface
from counterfoil.audit.verify import verify
from counterfoil.testing import Stack
from tests.support.bank import Bank, app_of, pay


def test_every_command_method_and_route_is_timed_or_excluded():
    assert surface.gaps(catalog.EVERYTHING) == []


def test_one_that_is_left_out_is_named():
    dropped = {"token list", "holds", "POST /items/{item_id}/edit"}
    gaps = surface.gaps([action for action in catalog.EVERYTHING if action.name not in dropped])
    assert {gap.split("`")[1] for gap in gaps} == dropped


async def test_the_copies_that_fill_a_store_verify(database_url):
    async with Stack(app_of([Bank().pay_tool()], pay()), database_url=database_url) as stack:
        run, db = await (await stack.start()).result(), stack.client.db
        await db.write(partial(copies.add, [await db.read(partial(copies.Original, run.id))], range(3)))
        report = await db.read(verify)
    assert (report.chains, report.problems) == (5, [])
