import re
from pathlib import Path

import httpx

from counterfoil import NotApplied
from counterfoil.app import load_app
from tests.imports.kit import call, connected, context

PAGE = (Path(__file__).parents[2] / "docs/importing.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def test_the_pages_contract_file_and_app_work(shop, service, monkeypatch):
    contracts = examples("yaml")[0]
    shop.write_text(re.sub(r"(?ms)^tools:.*?(?=^imported:)", lambda _: contracts, shop.read_text()))
    monkeypatch.syspath_prepend(shop.parent)
    (app := shop.with_name("page_app.py")).write_text(examples("python")[0])
    assert load_app(str(app)).tools["refund_create"].contract.retry == "reconcile"
    service.answers(200, {"id": "o1", "card": "4242", "data": []})
    async with connected(shop) as tools:
        assert await call(tools["order_get"], {"order_id": "o1"}) == {"id": "o1"}
        assert await tools["refund_create"].hooks["reconcile"]({"order_id": "o1"}, context()) == NotApplied()


def test_the_pages_plain_function_works():
    exec(examples("python")[1], page := {})
    given = {"sku": "bolt"}
    assert page["stock"](page["stock"].arguments.thaw(given, given), context()) == 7


async def test_the_pages_hand_written_tool_works(service):
    exec(examples("python")[2], page := {})
    async with httpx.AsyncClient(base_url=service.url) as client:
        assert await call(page["order_refund"], {"order_id": "o1"}, deps=client) == {"ok": True}
    assert service.seen[0].headers["Idempotency-Key"] == "key-1"
