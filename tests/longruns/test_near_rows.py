"""A row that is only near an earlier one is neither skipped nor run until a person says which it is."""

import asyncio
import json
from secrets import token_hex

import pytest
from typer.testing import CliRunner

from counterfoil import Client, Principal, Refused
from counterfoil.cli import build
from counterfoil.client import batches
from counterfoil.core.values import digest
from counterfoil.testing import Stack, task_of
from tests.support.bank import Bank, app_of, pay

TASK = "{cents} for {invoice}"
BY_ID = ["--id-column", "invoice"]
NEAR = ["inv-7", "INV\u20117", "INV-\u200b7", "INV 7", "\u0406NV-7"]


@pytest.fixture
async def desk(monkeypatch, tmp_path, database_url):
    """The tasks that were paid, and a function that runs rows as a batch."""
    bank = Bank()
    app = app_of([bank.pay_tool(repeatable=True)], lambda prompt: pay(to=task_of(prompt)))
    async with Stack(app, database_url=database_url) as stack:
        for name in ("home", "task_queue", "temporal_address"):
            monkeypatch.setenv(f"COUNTERFOIL_{name.upper()}", str(getattr(stack.settings, name)))
        monkeypatch.setenv("COUNTERFOIL_SECRET", stack.settings.secret.get_secret_value())
        monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", database_url)

        def run(rows, *more, task=TASK):
            (file := tmp_path / "rows.csv").write_text("\n".join(["invoice,cents", *rows]), encoding="utf-8")
            words = ["run", "clerk", task, "--each", str(file), "--wait", "--json", *more]
            return asyncio.to_thread(CliRunner().invoke, build(), words)

        yield lambda: sorted(payment["to"] for payment in bank.payments), run


def outcomes(result):
    assert result.exit_code == 0, result.exception
    return [row["outcome"] for row in json.loads(result.stdout)]


async def test_a_near_row_stops_the_file_until_a_person_says_which_it_is(desk):
    (paid, run), ids, cells = desk, token_hex(4), token_hex(4)  # tests share one Temporal
    for mode in ([*BY_ID, "--batch", ids], ["--batch", cells]):
        before = paid()
        await run(["INV-7,5"], *mode)
        for near in NEAR:
            for rows, other in (([f"{near},5"], "run clerk-"), (["INV-7,5", f"{near},5"], "line 2")):
                stopped = await run([*rows, "INV-8,5"], *mode)
                assert stopped.exit_code == 1
                assert all(part in stopped.stderr for part in (ascii(near)[1:-1], "INV-7", other))
                assert "--same LINES" in str(stopped.exception)
        assert paid() == sorted([*before, "5 for INV-7"])

        assert outcomes(await run(["INV\u20117,5"], *mode, "--same", "2")) == ["respelt"]
        assert outcomes(await run(["INV-7,5", "inv-7,5"], *mode, "--new", "3")) == ["existing", "started"]
        assert outcomes(await run(["inv-7,5", "INV\u20117,5"], *mode)) == ["existing", "respelt"]
        twice = await run(["INV-7,5", "inv-7,5", "INV 7,5"], *mode, "--same", "all")
        assert "Lines 2 and 4 are the same row" in str(twice.exception)
        assert paid() == sorted([*before, "5 for INV-7", "5 for inv-7"])

    edited = await run(["INV\u20117,0.5"], *BY_ID, "--batch", ids)
    assert (edited.exit_code, json.loads(edited.stdout)[0]["outcome"]) == (1, "changed")
    assert "no row starts on line '9'" in str((await run(["A,5"], "--new", "9")).exception)


async def test_a_batch_that_the_first_release_started_is_still_recognised(desk):
    (paid, run), ids, cells = desk, token_hex(4), token_hex(4)  # tests share one Temporal
    # What 0.1.0 left: the runs, and the ids of each batch's last file.
    started = {ids: f"clerk-{ids}-inv-7", cells: f"clerk-{cells}-62e4e5e40b1c0fba"}
    async with await Client.open() as client:
        for batch, run_id in started.items():
            await (await client.start("clerk", "5 for INV-7", by=Principal("ana"), id=run_id)).result()
            last = {"column": "invoice" if batch == ids else None, "ids": [run_id], "until": 0}
            name = f"batch:{digest(['clerk', batch])}"
            await client.db.write(lambda tx, name=name, last=last: tx.put_setting(name, last))
    for mode in ([*BY_ID, "--batch", ids], ["--batch", cells]):
        for rows in (["inv-7,5"], ["INV-7,5", "INV\u20117,5"], ["INV\u20117,5", "INV-7,5"], ["INV\u20117,5"]):
            assert (await run(rows, *mode)).exit_code == 1
        assert outcomes(await run(["INV-7,5.00", "INV-8,5"], *mode)) == ["respelt", "started"]
    assert paid() == ["5 for INV-7"] * 2 + ["5 for INV-8"] * 2


def test_amounts_and_dates_that_differ_only_in_punctuation_are_not_near(tmp_path):
    cells = ["1.5", "15", "-15", "0.15", "$1.50", "2026-01-12", "2026-02-11"]
    (file := tmp_path / "rows.csv").write_text("\n".join(["value", *cells]))
    assert len({entry.near for entry in batches.plan("clerk", file, None)}) == len(cells)


def test_a_long_number_in_a_json_row_reaches_the_task_whole(tmp_path):
    (file := tmp_path / "rows.jsonl").write_text('{"amount": 1234567890.123456789012}')
    assert batches.plan("clerk", file, "{amount}")[0].task == "1234567890.123456789012"


@pytest.mark.parametrize("id_column", [None, "name"])
def test_an_accent_saved_apart_from_its_letter_is_the_same_row(tmp_path, id_column):
    (file := tmp_path / "rows.csv").write_text("name\nCaf\u00e9\nCafe\u0301", encoding="utf-8")
    with pytest.raises(Refused, match="Lines 2 and 3 have"):
        batches.plan("clerk", file, None, id_column=id_column)
