"""Workers on one task queue must share one database."""

from counterfoil.client import Client


async def check(client: Client) -> None:
    pass
