"""An input and labels over HTTP, on the pages and in the terminal."""

import asyncio
import json
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest
import pytest_asyncio
import temporalio.client
from temporalio.worker import Worker
from typer.testing import CliRunner

from counterfoil import Principal
from counterfoil.cli import build
from counterfoil.temporal import CounterfoilPlugin
from counterfoil.web import credentials
from counterfoil.web.server import dev_inbox
from tests.inputs.desk import IBAN
from tests.temporal.flows import Awaits
from tests.web.office import text_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

ANA = Principal("ana")
LONG = "1234567890123456.78"
INPUT = f'{{"invoice_no": "<b>7</b>", "amount": {LONG}, "due": "2027-04-03", "account": "{IBAN}"}}'


@pytest.fixture
def counterfoil(stack, monkeypatch):
    for name in ("home", "task_queue", "temporal_address"):
        monkeypatch.setenv(f"COUNTERFOIL_{name.upper()}", str(getattr(stack.settings, name)))
    monkeypatch.setenv("COUNTERFOIL_SECRET", stack.settings.secret.get_secret_value())
    return lambda *words: asyncio.to_thread(CliRunner().invoke, build(), [str(word) for word in words])


@pytest_asyncio.fixture(loop_scope="module")
async def web(stack):
    """Ana's client, which has both her token and her session."""
    token = await stack.client.db.write(lambda tx: credentials.issue_token(tx, ANA, timedelta(days=1)))
    async with (
        dev_inbox(stack.client, stack.worker.runtime.policy) as inbox,
        httpx.AsyncClient(base_url=inbox.url, trust_env=False, timeout=60) as client,
    ):
        await client.post(await inbox.sign_in_link(ANA))
        client.headers["authorization"] = f"Bearer {token}"
        yield client


async def test_http_starts_a_run_with_an_exact_input_and_the_pages_show_it_as_text(web, stack, desk):
    def start(id, input, **labels):
        body = (
            f'{{"agent":"clerk","task":"{LONG}","id":"{id}","input":{input},"labels":{json.dumps(labels)}}}'
        )
        return web.post("/api/runs", content=body, headers={"content-type": "application/json"})

    assert "due: is required" in (await start("hook-0", '{"amount": 5}')).text
    assert (await start("hook-1", INPUT, hook="a&b", n="1")).status_code == 201
    assert (await start("hook-2", INPUT, hook="a&b", brief="broken")).status_code == 201
    assert desk.payments(await stack.client.run("hook-1").result())[0][0] == Decimal(LONG)
    assert (await web.get("/api/runs/hook-1")).json()["input"]["amount"] == LONG

    both = {"label": ["hook=a&b", "n=1"]}
    assert [run["id"] for run in (await web.get("/api/runs", params=both)).json()["runs"]] == ["hook-1"]
    listed = await web.get("/runs", params=both)
    assert "hook-1" in text_of(listed) and "hook-2" not in text_of(listed)
    assert "label=hook%3Da%26b&amp;label=n%3D1&amp;status=failed" in listed.text
    assert "NAME=VALUE" in text_of(await web.get("/runs?label=hook"))

    item = (await stack.client.run("hook-2").wait()).waiting[0].item_id
    for page in (await web.get("/runs/hook-1"), await web.get(f"/items/{item}")):
        assert "<b>7</b>" not in page.text and "<b>7</b>" in text_of(page) and "hook=a&b" in text_of(page)


async def test_a_users_workflow_gives_an_agent_its_input(web, stack, desk):
    token = web.headers["authorization"].removeprefix("Bearer ")
    temporal = await temporalio.client.Client.connect(stack.settings.temporal_address)
    plugin, queue = CounterfoilPlugin(url=str(web.base_url), token=token), f"{stack.settings.task_queue}-own"
    request = {"task": "5", "id": "flow-1", "input": json.loads(INPUT) | {"amount": 5}, "labels": {"a": "b"}}
    async with Worker(temporal, task_queue=queue, workflows=[Awaits], plugins=[plugin]):
        await temporal.execute_workflow(Awaits.run, request, id=queue, task_queue=queue)
    run = await stack.client.show("flow-1")
    assert (run.labels, desk.payments(run)[0][1].amount) == ({"a": "b"}, 5)


async def test_the_terminal_starts_shows_and_finds_a_run_by_its_input_and_labels(counterfoil, desk, tmp_path):
    (tmp_path / "input.json").write_text(INPUT, encoding="utf-8-sig")
    start = ["run", "clerk", LONG, "--id", "typed", "--label", "vendor=v=1", "--wait"]
    assert (await counterfoil(*start, "--input", f"@{tmp_path / 'input.json'}")).exit_code == 0
    assert "already started" in (await counterfoil(*start, "--input", INPUT)).stdout
    assert [amount for run, amount, _ in desk.paid if run == "typed"] == [Decimal(LONG)]
    shown = (await counterfoil("show", "typed")).stdout
    assert f"amount = {LONG}" in shown and "vendor=v=1" in shown
    found = await counterfoil("runs", "--label", "vendor=v=1", "--json")
    assert [(run["id"], run["labels"]) for run in json.loads(found.stdout)] == [("typed", {"vendor": "v=1"})]
    failed = await counterfoil("run", "clerk", "--input", INPUT.replace("DE89", "FR89"), "--wait")
    assert failed.exit_code == 3 and "is not German" in failed.stdout


async def test_a_batch_pays_each_typed_row_once_and_none_while_a_cell_is_in_doubt(
    counterfoil, desk, tmp_path
):
    def run(amount, due, *more):
        (tmp_path / "rows.csv").write_text(f"Invoice No;Amount;Due;Account\nB-1;{amount};{due};{IBAN}\n")
        each = ["--each", tmp_path / "rows.csv", "--id-column", "invoice_no", "--label", "batch=april"]
        return counterfoil("run", "clerk", "{amount}", *each, "--wait", *more)

    assert "Line 2, column 'due'" in str((await run("1.234,5", "03/04/2027")).exception)
    assert "1 started" in (await run("1.234,5", "03/04/2027", "--date-order", "dmy")).stdout
    assert "1 already started" in (await run("1234.50", "2027-04-03")).stdout
    assert "1 changed" in (await run("1.234,5", "03/04/2027", "--date-order", "mdy")).stdout
    paid = [(amount, str(input.due)) for run_id, amount, input in desk.paid if run_id == "clerk-b-1"]
    assert paid == [(Decimal("1234.5"), "2027-04-03")]
