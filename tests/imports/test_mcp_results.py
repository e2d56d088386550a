"""What comes of an MCP result. The server is scripted, on stdio, so that its very text can be set."""

import base64
import json
from decimal import Decimal

import pytest

from counterfoil import File
from tests.imports.kit import call, connected, failure, import_scripted
from tests.imports.mcp_bank import result

PNG = b"\x89PNG\r\n\x1a\n" + bytes(400)
ENCODED = base64.b64encode(PNG).decode()
BLOCK = {"type": "image", "mimeType": "image/png", "data": ENCODED}
IMAGE = File(PNG, name="image.png")


@pytest.fixture
async def given(tmp_path):
    async with connected(await import_scripted(tmp_path)) as tools:

        def answered_with(answer, tool="payments"):
            (tmp_path / f"{tool}.result").write_text(json.dumps(answer))
            return call(tools[tool])

        yield answered_with


async def test_base64_becomes_one_file_wherever_it_is(given):
    in_place = {"content": [BLOCK | {"data": IMAGE}]}
    assert await given(result({"content": [BLOCK]}, BLOCK)) == in_place
    assert await given(result({"content": [BLOCK]}, json.dumps({"content": [BLOCK]}))) == in_place
    assert await given(result({"id": 1}, BLOCK)) == {"id": 1, "attached_files": [IMAGE]}
    assert await given(result({"scan": f"data:image/png;base64,{ENCODED}"})) == {"scan": IMAGE}
    assert await given(result(None, json.dumps({"scan": ENCODED}))) == {"scan": IMAGE}
    blob = await given(result({"uri": "files://a/b%20c.csv", "blob": "YSxi"}))
    assert (blob["blob"].name, blob["blob"].data) == ("b c.csv", b"a,b")


async def test_a_long_cursor_and_broken_base64_stay_as_they_are(given):
    value = {"cursor": "eyJh" * 500, "image": BLOCK | {"data": "not base64!"}}
    assert await given(result(value), "pay") == value


async def test_text_and_links_beside_structured_content_are_kept_and_copies_are_not(given):
    link = {"type": "resource_link", "uri": "files://terms", "name": "terms"}
    answer = result({"a": 1, "b": 2}, '{"b": 2,\n "a": 1}', "Pay within 30 days.", link, "")
    assert await given(answer) == {"a": 1, "b": 2, "attached_content": ["Pay within 30 days.", link]}
    for value, *texts in [("Paid.", "Paid."), ("7", "7"), (7, "7"), ([{"a": 1}, "b"], '{"a": 1}', "b")]:
        assert await given(result({"result": value}, *texts)) == {"result": value}


async def test_an_error_keeps_its_words_and_its_cause_however_long_the_other_is(given):
    for cause, words in [({}, " and so on" * 900), ({"trace": "x" * 9000, "scan": ENCODED}, "")]:
        answer = result({"code": "PERIOD_CLOSED"} | cause, "Refused." + words, failed=True)
        said = str(await failure(given(answer)))
        assert "PERIOD_CLOSED" in said
        assert "Refused." in said
    assert str(await failure(given(result({"scan": ENCODED}, failed=True)))) == '{"scan":"[image.png]"}'


async def test_a_number_has_the_digits_of_the_text_copy(given):
    long = "12345678901234567.89"
    exact = await given(result({"total": float(long), "id": 2**70}, f'{{"total": {long}, "id": {2**70}}}'))
    assert exact == {"total": Decimal(long), "id": 2**70}
    assert await given(result({"result": float(long)}, long)) == {"result": Decimal(long)}
    other = await given(result({"total": 1.5}, f'{{"total": {long}}}'))
    assert other["total"] == 1.5
