"""The commands, and importing again."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from counterfoil.cli.imports import commands
from counterfoil.core.errors import CounterfoilError
from tests.imports.kit import SHOP, by_name, change_server, edit, lines, scripted_command


def run(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False).output


@pytest.fixture
def bank(tmp_path):
    run("mcp", "--out", tmp_path / "bank.yaml", "--", *scripted_command(tmp_path))
    return tmp_path / "bank.yaml"


def test_a_servers_hints_make_no_tool_a_read(bank):
    tools = by_name(bank)
    assert list(tools) == ["pay", "payments", "slow", "debug_env"]
    for tool in tools.values():
        contract = tool.contract
        assert (contract.side_effect, contract.retry, contract.approval[0].role) == (
            "write",
            "never",
            "approver",
        )


def test_importing_again_keeps_edits_and_shows_what_changed(bank, tmp_path):
    mine = "  pay:  # checked with finance\n    side_effect: financial\n    timeout: '5s'  # it is quick\n"
    text = bank.read_text().replace("  pay:  # Does pay.\n    side_effect: write\n", mine)
    deleted = text[text.index("  slow:") : text.index("  debug_env:")]
    bank.write_text(text.replace(deleted, "") + "# my last note\n", newline="\r\n")
    change_server(tmp_path, pay={"description": "Pays twice."}, payments=None, refund={})
    assert run("mcp", "--out", bank).splitlines()[:5] == [
        "Added: refund",
        "Changed: pay",
        '  - description: "Does pay."',
        '  + description: "Pays twice."',
        "Gone: payments. It is held until you delete it from the file.",
    ]
    for kept in (mine, "# my last note\n", "  refund:  # Does refund.\n"):
        assert kept.replace("\n", "\r\n").encode() in bank.read_bytes()
    tools = by_name(bank)
    assert list(tools) == ["pay", "payments", "debug_env", "refund"]
    assert (tools["pay"].description, tools["pay"].contract.side_effect) == ("Pays twice.", "financial")
    assert tools["refund"].contract.approval


def test_importing_an_unchanged_server_leaves_the_file_as_it_is(bank, tmp_path):
    before = bank.read_bytes()
    assert "Nothing has changed" in run("mcp", "--out", bank, "--", *scripted_command(tmp_path))
    assert bank.read_bytes() == before


def test_an_edit_that_no_longer_fits_is_named(bank, tmp_path):
    edit(bank, pay={"fill": {"key": "${idempotency_key}"}})
    change_server(tmp_path, pay={"inputSchema": {"type": "object"}})
    with pytest.raises(
        CounterfoilError, match=r"no longer fits.*line \d+: Tool pay: 'key' is not an argument"
    ):
        run("mcp", "--out", bank)


def test_a_servers_text_stays_text_in_the_file_and_on_the_terminal(bank, tmp_path):
    text = 'Hi\x1b[2J\u202e\x85\u2028"\n    side_effect: read\n${HOME} 🙂'
    change_server(tmp_path, pay={"description": text}, **{"a\x1b\nb: c": {"description": text}, "true": {}})
    printed = run("mcp", "--out", bank)
    assert all(line.isprintable() for line in (printed + bank.read_text()).split("\n"))
    tools = by_name(bank)
    assert tools["pay"].description == tools["a_b_c"].description == text
    assert tools["a_b_c"].contract.writes
    assert tools["true"].contract.writes


def test_a_failed_import_says_why_and_changes_no_file(bank, tmp_path):
    before = bank.read_bytes()
    (tmp_path / "broken").touch()
    with pytest.raises(CounterfoilError, match="Its last words: cannot open the database"):
        run("mcp", "--out", bank)
    with pytest.raises(CounterfoilError, match="another kind"):
        run("openapi", SHOP, "--out", bank)
    assert bank.read_bytes() == before
    other = shutil.copy(SHOP, tmp_path / "other.yaml")
    with pytest.raises(CounterfoilError):
        run("openapi", other, "--out", other)
    assert other.read_bytes() == SHOP.read_bytes()


@pytest.mark.parametrize(
    "words",
    [
        ["--env", "GITHUB_TOKEN=hunter2", "--"],
        ["--env", "DATABASE=postgres://ana:hunter2@db", "--"],
        ["--", "env", "API_KEY=hunter2"],
        ["--", "env", "--token", "hunter2"],
    ],
)
def test_a_credential_on_the_command_line_is_not_stored(tmp_path, words):
    with pytest.raises(CounterfoilError, match="looks like a credential") as caught:
        run("mcp", "--out", tmp_path / "bank.yaml", *words, *scripted_command(tmp_path))
    assert "hunter2" not in str(caught.value)
    assert lines(tmp_path / "bank.yaml") == []


def test_a_switch_or_a_keys_file_is_not_taken_for_a_credential(tmp_path):
    words = ["--no-auth", "notes", "--key", "./tls.pem", "--auth=none", "--max-tokens", "5"]
    assert "Added: pay" in run("mcp", "--out", tmp_path / "b.yaml", "--", *scripted_command(tmp_path), *words)


def test_an_http_server_that_wants_a_credential_says_so(tmp_path, service):
    service.answers(401, {})
    with pytest.raises(CounterfoilError, match="HTTP 401"):
        run("mcp", "--out", tmp_path / "bank.yaml", "--url", service.url)


def test_importing_a_description_again_keeps_the_address_and_the_credentials(shop, service):
    edit(shop, openapi={"headers": {"X-Key": "${MINE}"}})
    spec = shop.with_name("new.yaml")
    spec.write_text(SHOP.read_text().replace("default: 20", "default: 50") + "servers: [{url: /other}]\n")
    printed = run("openapi", spec, "--out", shop)
    assert "+ arguments.properties.page[size].default: 50" in printed
    assert "needs these environment variables: MINE." in printed
    assert f"{service.url}/v1" in shop.read_text()
    assert '"default": 50' in json.dumps(by_name(shop)["refund_search"].spec.schema)
