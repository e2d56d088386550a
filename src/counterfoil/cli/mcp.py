"""`mcp`."""

from typing import Annotated

import typer

from counterfoil.cli.common import WEB_PORT
from counterfoil.core.errors import SetupError

commands = typer.Typer()


@commands.command()
def mcp(gateway: Annotated[str, typer.Argument(metavar="NAME", help="The gateway's name.")]) -> None:
    """Offer a gateway to an MCP client on stdio, as the holder of the token in COUNTERFOIL_TOKEN."""
    import asyncio
    import os
    from urllib.parse import quote

    from counterfoil.settings import Settings
    from counterfoil.web.mcp.stdio import bridge
    from counterfoil.web.paths import MCP, is_loopback
    from counterfoil.web.settings import public_url

    token, settings = os.environ.get("COUNTERFOIL_TOKEN", "").strip(), Settings()
    if not (token and token.isascii() and token.isprintable()):
        raise SetupError("Set COUNTERFOIL_TOKEN to a token. `counterfoil token create --as NAME` makes one.")
    # Clients start this in whatever project is open, and a file there must not send the token elsewhere.
    dev = settings.dev.web_url
    url = settings.web_url or (dev if dev and is_loopback(dev) else f"http://localhost:{WEB_PORT}")
    asyncio.run(bridge(public_url(url) + MCP + quote(gateway, safe=""), token))
