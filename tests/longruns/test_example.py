import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def story(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/accounts_payable")
    yield __import__("story")
    for name in ("story", "app", "books", "careless", "payables"):
        del sys.modules[name]


async def test_the_payables_story_pays_each_sound_invoice_once(story, capsys):
    await story.main()
    told = capsys.readouterr().out
    assert told.partition("The bank's statement\n")[2].splitlines() == [
        "  inv_1 120000 to ...6819 returned",
        "  inv_4 900000 to ...4300 sent",
        "  inv_1 120000 to ...5432 sent",
    ]
    assert len(re.findall(r"inv_2 rejected. Call \S+ has already done this", told)) == 2
    assert told.count("inv_3 rejected. The invoice, its order and the goods received do not agree") == 2
    assert told.count("inv_5 rejected. It would pass the daily cap") == 2
    assert "bo approves supplier_update" in told
    assert "cy approves supplier_update" in told


async def test_a_night_of_payments_can_be_recalled(story):
    books = story.Books()
    del books.invoices["inv_4"], books.invoices["inv_5"]
    async with story.Stack(story.app, deps=books) as stack:
        night = await (await stack.start(story.NIGHTLY, by=story.CLERK)).result()
        await (await stack.client.undo(night.id, by=story.CLERK)).result()
    assert [payment.status for payment in books.payments.values()] == ["recalled"]


async def test_the_example_in_the_guide_runs(temporal_address):
    code = (ROOT / "docs/long-runs.md").read_text().partition("```python\n")[2].partition("```")[0]
    shared = f"import counterfoil.testing.stack as s; s.shared_temporal = lambda: {temporal_address!r}\n"
    printed = await asyncio.to_thread(
        subprocess.check_output, [sys.executable, "-c", shared + code], text=True
    )
    assert printed == "{'settled': True}\n"
