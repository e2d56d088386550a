import logging

import pytest

from counterfoil import tool
from counterfoil.core.errors import SetupError
from counterfoil.testing import call
from counterfoil.worker import logs
from tests.support.bank import Bank, Payment, app_of, pay
from tests.support.running import finished


async def test_our_lines_and_a_tools_own_carry_the_run_and_the_call(log):
    @tool(side_effect="read")
    def broken(args: Payment, ctx):
        """Logs, and then fails."""
        logging.getLogger("shop").warning("looking up %s", args.to)
        raise KeyError("no such shelf")

    view = await finished(app_of([Bank().pay_tool(), broken], pay(), call("broken")))
    paid, failed = log.events("call_ended")
    assert paid.items() >= {"run_id": view.id, "call_id": view.calls[0].id, "tool": "pay"}.items()
    assert (failed["state"], failed["code"]) == ("failed", "internal_error")
    for line in (log.events("looking up acme")[0], log.events("tool_raised")[0]):
        assert (line["run_id"], line["call_id"]) == (view.id, view.calls[1].id)
    assert "KeyError: 'no such shelf'" in log.events("tool_raised")[0]["traceback"]
    assert log.events("run_ended")[0]["status"] == "completed"


@pytest.mark.parametrize("format", ["json", "text"])
def test_a_secret_is_blanked_in_a_message_a_fact_and_a_traceback(log, monkeypatch, format):
    monkeypatch.setenv("SHOP_API_KEY", secret := "canary-5f1e-key")
    monkeypatch.setenv("COUNTERFOIL_LOG_FORMAT", format)
    logs.configure(stream=log)
    try:
        raise ValueError(secret)
    except ValueError:
        logging.getLogger("shop").exception("sent %s", secret, extra={"headers": {"key": [secret]}})
    assert secret not in log.getvalue()
    assert log.getvalue().count("[redacted]") == 3


def test_on_a_terminal_a_line_is_text_that_cannot_act_on_it_or_pass_for_another(log):
    log.isatty = lambda: True
    logs.configure(stream=log)
    logging.getLogger("shop").warning("a\x1b[2J\n12:00:00 forged", extra={"run_id": "r-1", "cause": "x\ny"})
    first, second = log.getvalue().splitlines()
    assert first[9:] == r"warning a\x1b[2J"
    assert second == r'    12:00:00 forged run_id=r-1 cause="x\ny"'


def test_libraries_do_not_log_the_urls_that_they_fetch(log):
    logging.getLogger("httpx").info("HTTP Request: GET /customers?iban=DE02")
    assert not log.getvalue()


def test_an_unknown_level_is_refused_with_the_choices(log, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_LOG_LEVEL", "loud")
    with pytest.raises(SetupError, match=r"COUNTERFOIL_LOG_LEVEL is 'loud'\. Use one of: debug, info"):
        logs.configure()
