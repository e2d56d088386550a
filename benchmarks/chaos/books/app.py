"""What the drill's workers serve: two rails of one ledger, whose payments are on one statement."""

import json
from datetime import UTC, datetime, timedelta

from benchmarks.chaos.payments import LATE_WINDOW, TIMEOUT, ask, payment_tool
from counterfoil import App, Gateway, Statement, StatementEntry

LAG = TIMEOUT + LATE_WINDOW


async def statement(period, ctx):
    asked = {"start": period.start.timestamp(), "end": period.end.timestamp(), "cursor": period.cursor or 0}
    page = await ask(json.dumps({"op": "statement", "ref": "", **asked}).encode() + b"\n")
    entries = [
        StatementEntry(
            it["id"], at=datetime.fromtimestamp(it["at"], UTC), key=it["key"], args={"ref": it["ref"]}
        )
        for it in page["entries"]
    ]
    return Statement(entries, cursor=page["cursor"])


RAILS = [payment_tool("reconcile", rail, unique_by="ref", ledger="payments") for rail in ("sepa", "wire")]
for each in RAILS:
    each.statement(statement, lag=timedelta(seconds=LAG))

app = App(gateways=[Gateway("payments", tools=RAILS)])
