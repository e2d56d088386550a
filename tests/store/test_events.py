from counterfoil.core.events.calls import ReadDiscarded
from counterfoil.core.events.deployment import HoldReleased
from counterfoil.core.events.runs import RunRequested
from counterfoil.ledger.inbox import open_item
from counterfoil.store import listing
from counterfoil.store.chain import DEPLOYMENT
from tests.store.records import Noted, add_call, new_run


async def test_an_event_is_stored_with_its_facts_and_those_of_what_it_is_about(db):
    def record(tx):
        tx.record(RunRequested(actor={"id": "ana"}, agent="clerk", undoes="q"))
        tx.record(Noted(detail="personal"))
        call = add_call(tx, 1, contract="c", policy="old")
        tx.record_call(call, ReadDiscarded(policy="new"))
        tx.record_deployment(HoldReleased(actor="sam", target="all"))
        return open_item(tx, "stuck", call, "Why.", fault="policy"), round(tx.now, 3)

    await new_run(db)
    item, at = await db.change("r", record)
    found = await db.read(lambda tx: listing.records(tx, "r", 1, 9) + listing.records(tx, DEPLOYMENT, 1, 9))
    runtime = {"actor": "runtime", "at": at}
    of_call = runtime | {"call": "r~1.1", "tool": "pay", "contract": "c", "policy": "old"}
    of_item = of_call | {"item": item.id, "kind": "stuck", "revision": 1, "digest": item.digest}
    assert [(record.event, record.body, record.detail) for record in found] == [
        ("run_requested", {"actor": {"id": "ana"}, "at": at, "agent": "clerk", "undoes": "q"}, None),
        ("noted", runtime, "personal"),
        ("read_discarded", of_call | {"policy": "new"}, None),
        ("item_opened", of_item | {"fault": "policy"}, None),
        ("hold_released", {"actor": "sam", "at": at, "target": "all"}, None),
    ]
