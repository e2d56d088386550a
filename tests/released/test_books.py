"""The writes that 0.1.0 stored, against a statement of its scripted bank's books."""

from datetime import UTC, datetime

from counterfoil import Client, Statement, StatementEntry
from counterfoil.core.idempotency import key_of
from counterfoil.core.values import digest
from counterfoil.store.writes import all_writes
from tests.released.app import Bank, app_on

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


async def test_old_writes_are_found_by_their_keys_and_unsent_ones_keep_the_keys_they_would_have_had(
    open_copy,
):
    stored, *_ = open_copy("busy_day")
    books = stored.notes["books"]
    entries = [
        StatementEntry(str(n), at=LONG_AGO, key=it["key"], amount=it["amount"]) for n, it in enumerate(books)
    ]
    app = app_on(Bank())
    app.tools["pay"].statement(lambda period, ctx: Statement(entries))

    def keys_of_unsent_writes(tx):
        for call in (call for call in all_writes(tx) if not (call.ended or call.attempts)):
            run = tx.open(call.run_id).run
            yield key_of(call, run, tx.identity.salt), digest([call.id, call.fingerprint], run.nonce)

    async with await Client.open() as client:
        keys = await client.db.read(lambda tx: list(keys_of_unsent_writes(tx)))
        [report] = await client.reconcile(app, since=LONG_AGO)
    assert keys and all(new == old for new, old in keys)
    assert report.ours > 5 and report.findings == []
