from counterfoil import Principal
from counterfoil.core.calls import Call, call_id
from counterfoil.core.events import RunEvent, event
from counterfoil.ledger import runs


@event("noted")
class Noted(RunEvent):
    detail: str | None = None


async def new_run(db, id="r"):
    return await db.write(lambda tx: runs.create(tx, id, "clerk", "Pay.", Principal("ana"), "queue"))


def add_call(tx, number, **fields):
    place = {"run_id": tx.run.id, "thread": tx.run.id, "turn": 1, "number": number, "proposed_at": tx.now}
    fields = {"tool": "pay", "ledger_name": "pay", "writes": True} | fields
    return tx.add(Call(id=call_id(tx.run.id, 1, number), **place, **fields))


def count(tx):
    tx.run.changes += 1
    tx.record(Noted())


async def counted(db):
    return await db.look("r", lambda tx: tx.run.changes)
