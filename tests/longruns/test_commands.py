import asyncio
import json

import pytest
from typer.testing import CliRunner

from counterfoil import Approval, Client
from counterfoil.cli import build
from counterfoil.client import batches
from counterfoil.testing import Stack, task_of
from tests.longruns.test_undo import undoable
from tests.support.bank import Bank, app_of, pay


@pytest.fixture
async def desk(monkeypatch):
    """A bank, and the command line of a deployment whose agent pays it the cents that its task names."""
    bank = Bank()
    pays = undoable(bank, approval=Approval(above=1000), repeatable=True)
    app = app_of([pays], lambda prompt: pay(cents=int(float(task_of(prompt).split()[0]))))
    async with Stack(app) as stack:
        for name in ("home", "task_queue", "temporal_address"):
            monkeypatch.setenv(f"COUNTERFOIL_{name.upper()}", str(getattr(stack.settings, name)))
        monkeypatch.setenv("COUNTERFOIL_SECRET", stack.settings.secret.get_secret_value())
        yield bank, lambda *words: asyncio.to_thread(CliRunner().invoke, build(), [str(w) for w in words])


async def test_a_batch_run_again_starts_only_its_new_rows(desk, tmp_path):
    (bank, counterfoil), file = desk, tmp_path / "rows.csv"

    def run(content, *more):
        file.write_text(content)
        return counterfoil("run", "clerk", "{cents}", "--each", file, "--id-column", "id", "--wait", *more)

    refused = await run("id,cents\n1,10\n2,\n")
    assert "Nothing was started" in str(refused.exception)
    first = await run("id,cents\n01,10\n02,20\n")
    assert (first.exit_code, first.stdout) == (
        0,
        "Rows: 2. 2 started, 0 already started. Runs: 2 completed.\n",
    )
    again = await run("\ufeffcents;id\r\n30;3\r\n20.00;2\r\n10;1\r\n", "--json", "--as", "colleague")
    assert [row["outcome"] for row in json.loads(again.stdout)] == ["started", "respelt", "existing"]
    edited = await run("id,cents\n1,11\n")
    assert edited.exit_code == 1
    assert "1 changed and not started" in edited.stdout
    assert sorted(payment["cents"] for payment in bank.payments) == [10, 20, 30]


async def test_without_ids_a_rewritten_row_is_not_taken_for_a_new_one(desk, tmp_path):
    (bank, counterfoil), file = desk, tmp_path / "rows.csv"

    def run(content, *more):
        file.write_text(content)
        return counterfoil("run", "clerk", "{cents}", "--each", file, "--wait", *more)

    await run("cents\n40\n")
    assert "1 started, 1 already started" in (await run("cents\n50\n40.00\n")).stdout
    assert "Line 3 is new while rows that were run" in str((await run("cents\n50\n4e1\n")).exception)
    assert "is new while" in str((await run("cents\n50\n40\n", "--id-column", "cents")).exception)
    await run("cents\n40\n", "--batch", "april")
    assert [payment["cents"] for payment in bank.payments] == [40, 50, 40]


async def test_an_edited_row_is_noticed_in_a_renamed_copy_and_after_a_part_was_run(desk, tmp_path):
    bank, counterfoil = desk

    def run(name, *cents):
        (tmp_path / name).write_text("\n".join(["cents", *map(str, cents)]))
        return counterfoil("run", "clerk", "{cents}", "--each", tmp_path / name, "--wait")

    await run("march.csv", 61, 62)
    assert "Line 3 is new while" in str((await run("march (1).csv", 61, 63)).exception)
    assert (await run("march.csv", 61)).exit_code == 0
    assert "Line 3 is new while" in str((await run("march.csv", 61, 63)).exception)
    assert "1 started" in (await run("extra.csv", 61, 62, 64)).stdout
    assert "2 already started" in (await run("mixed.csv", 61, 64)).stdout
    assert sorted(payment["cents"] for payment in bank.payments) == [61, 62, 64]


@pytest.mark.parametrize(
    ("first", "copy"),
    [
        ([], []),
        ([], ["--id-column", "id"]),
        (["--id-column", "id"], []),
        (["--id-column", "id"], ["--id-column", "to"]),
    ],
)
async def test_a_renamed_copy_in_which_every_row_is_rewritten_is_not_paid_again(desk, tmp_path, first, copy):
    (bank, counterfoil), batch = desk, ["--batch", tmp_path.name]

    def run(name, rows, *more):
        (tmp_path / name).write_text(f"id,cents,to\n{rows}")
        return counterfoil("run", "clerk", "{cents} to {to}", "--each", tmp_path / name, "--wait", *more)

    await run("march.csv", "1,71,Café\n2,72,Müller\n", *batch, *first)
    again = await run("final.csv", "1,71,Cafe\n2,72,Mueller\n", *batch, *copy)
    assert sorted(payment["cents"] for payment in bank.payments) == [71, 72]
    assert "--batch NAME" in str(again.exception)


async def test_files_that_share_an_id_column_need_share_no_row(desk, tmp_path):
    bank, counterfoil = desk
    for cents in (81, 82, 81):
        (file := tmp_path / f"{cents}.csv").write_text(f"id,cents\n{cents},{cents}\n")
        ran = await counterfoil("run", "clerk", "{cents}", "--each", file, "--id-column", "id", "--wait")
        assert ran.exit_code == 0
    assert [payment["cents"] for payment in bank.payments] == [81, 82]


async def test_a_date_with_day_and_month_swapped_is_not_passed_off_as_a_spelling(desk, tmp_path):
    (_, counterfoil), file = desk, tmp_path / "rows.csv"

    async def outcome(due):
        file.write_text(f"due\n{due}\n")
        result = await counterfoil("run", "clerk", "7 by {due}", "--each", file, "--json")
        return json.loads(result.stdout)[0]["outcome"]

    dates = ["2026-03-04", "04-03-2026", "2026-04-03"]
    assert [await outcome(due) for due in dates] == ["started", "respelt", "changed"]


async def test_a_batch_tells_of_writes_that_did_not_succeed_and_of_parked_runs(desk, tmp_path):
    (_, counterfoil), file = desk, tmp_path / "rows.csv"
    file.write_text("cents\n0\n9000\n")
    result = await counterfoil("run", "clerk", "{cents}", "--each", file, "--wait")
    assert "1 completed, 1 waiting.\nWrites that did not succeed: 1." in result.stdout
    assert result.exit_code == 5


async def test_undo_and_schedules_from_the_command_line(desk):
    bank, counterfoil = desk
    await counterfoil("run", "clerk", "5", "--id", run_id := f"undo-me-{id(bank)}", "--wait")
    undone = await counterfoil("undo", run_id)
    assert (undone.exit_code, bank.refunds) == (0, [(5, 1)])
    assert "1 undone, 0 reversed before, 0 not undone" in undone.stdout

    times = ["--cron", "0 2 1 1 *", "--time-zone", "Asia/Tokyo"]
    assert (
        "-01-01 02:00 JST" in (await counterfoil("schedule", "create", "yearly", "clerk", "5", *times)).stdout
    )
    assert "Asia/Tokyo" in (await counterfoil("schedule", "list")).stdout
    await counterfoil("schedule", "delete", "yearly")
    assert json.loads((await counterfoil("schedule", "list", "--json")).stdout) == []


async def test_a_rewritten_row_is_refused_while_its_first_file_is_still_starting(desk, tmp_path):
    (bank, counterfoil), file = desk, tmp_path / "rows.csv"
    file.write_text("cents\n91\n92\n")
    async with await Client.open() as client:
        entries = batches.plan("clerk", file, "{cents}")
        await batches.admit(client, "clerk", file, entries, id_column=None, batch=None)
    file.write_text("cents\n91\n9.2e1\n")
    copy = await counterfoil("run", "clerk", "{cents}", "--each", file, "--wait")
    assert "may still be starting" in str(copy.exception)
    assert bank.payments == []
