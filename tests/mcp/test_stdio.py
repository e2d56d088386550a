"""`counterfoil mcp`, as a process that has a token and an address, and nothing else."""

import asyncio
import json
import socket
import subprocess
import sys

from mcp import Client, StdioServerParameters

from tests.mcp.desk import told
from tests.mcp.payments import LARGE
from tests.mcp.test_endpoint import call_text
from tests.support.bank import BO, until

COMMAND = ["-m", "counterfoil", "mcp", "payments"]


def pipe(folder, *lines, **variables):
    argv, text = [sys.executable, *COMMAND], "".join(f"{line}\n" for line in lines)
    return subprocess.run(argv, input=text, capture_output=True, text=True, cwd=folder, env=variables)


async def test_the_official_client_pays_through_it_while_another_call_is_held(desk, clerk, tmp_path):
    site = desk.patient_url.removesuffix("/mcp/payments")
    variables = {"COUNTERFOIL_TOKEN": clerk.token, "COUNTERFOIL_WEB_URL": site}
    server = StdioServerParameters(command=sys.executable, args=COMMAND, env=variables, cwd=tmp_path)
    reports = []

    async def note(progress, total, message):
        reports.append(message)

    async with Client(server) as client:
        assert client.protocol_version == "2026-07-28"
        held = asyncio.create_task(client.call_tool("pay", clerk.payment(LARGE), progress_callback=note))
        await until(lambda: any("/items/" in message for message in reports))
        assert told(await client.call_tool("pay", clerk.payment()))["status"] == "succeeded"
        await clerk.decide("approve", BO)
        assert told(await held)["status"] == "succeeded"
    assert (clerk.paid, list(tmp_path.iterdir())) == ([100, LARGE], [])


async def test_it_rounds_no_number_and_outlives_a_line_that_is_no_message(desk, clerk, tmp_path):
    call = call_text("rate", '{"amount":12345678901234567.891}')
    ran = pipe(tmp_path, "{", "", call, COUNTERFOIL_TOKEN=clerk.token, COUNTERFOIL_WEB_URL=desk.site)
    refused, answered = map(json.loads, ran.stdout.splitlines())
    assert refused["error"]["code"] == -32700
    assert "12345678901234567.891" in answered["result"]["content"][0]["text"]


def test_it_says_what_is_wrong_with_its_token_or_its_server(desk, tmp_path):
    assert "Set COUNTERFOIL_TOKEN" in pipe(tmp_path).stderr
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        causes = {
            desk.site: "counterfoil token create",
            f"http://127.0.0.1:{silent.getsockname()[1]}": "Nothing was sent",
        }
        for url, cause in causes.items():
            ran = pipe(
                tmp_path, call_text("pay", "{}"), COUNTERFOIL_TOKEN="cft_wrong", COUNTERFOIL_WEB_URL=url
            )
            reply = json.loads(ran.stdout)
            assert reply["id"] == 1 and cause in reply["error"]["message"]
