"""Decisions that 0.1.0 recorded can be put to rules that read the fields added since."""

from counterfoil import Client
from counterfoil.quality.backtest import recorded
from counterfoil.quality.backtest.run import backtest
from tests.released.app import Bank, app_on
from tests.support.bank import rules

NEW_FIELDS = """deny contains {"code": "incomplete", "message": "A field is missing."} if not complete

complete if {
	input.call.repeat_kind in {null, "identical"}
	input.run.on_behalf_of == null
}"""


async def test_old_decisions_have_the_fields_that_were_added_since(open_copy, tmp_path):
    open_copy("busy_day")
    async with await Client.open() as client:
        decisions = await client.db.read(lambda tx: recorded.page(tx, ("", 0), 1000))
        report = await backtest(client, app_on(Bank()), rules(tmp_path, NEW_FIELDS))
    assert any(old.input for old in decisions)
    assert [change.call for change in report.changes if "missing" in change.why] == []
    assert not any(change.kind == "newly_denied" for change in report.changes)
