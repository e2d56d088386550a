"""The official Python client, with real web servers, Temporal and OPA between it and a scripted bank."""

from tests.mcp.desk import connect, told
from tests.mcp.one_payment import OnePayment


async def official_client(url, token, args, seconds, **options):
    async with connect(url, token, **options) as client:
        told(result := await client.call_tool("pay", args, read_timeout_seconds=seconds))
        return result.content[0].text


class TestTheOfficialPythonClient(OnePayment):
    send = staticmethod(official_client)
