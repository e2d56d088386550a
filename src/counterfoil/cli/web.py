"""`serve`, `login` and `token`."""

from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli.common import WEB_PORT, As, AsJson, Roles, print_json, with_client

if TYPE_CHECKING:
    from counterfoil.client import Client

commands = typer.Typer()
tokens = typer.Typer(help="Bearer tokens for the HTTP API and MCP.", no_args_is_help=True)
commands.add_typer(tokens, name="token")

Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="The only tenant whose runs they reach.")]


@commands.command()
def serve(
    app: Annotated[
        str | None, typer.Argument(metavar="[APP]", help="The app whose rules say who sees which runs.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = WEB_PORT,
) -> None:
    """Serve the web inbox, the HTTP API and the app's gateways over MCP."""
    import asyncio

    from counterfoil.app import load_app
    from counterfoil.cli.foreground.signals import until_signalled
    from counterfoil.settings import Settings
    from counterfoil.web import server
    from counterfoil.web.settings import WebSettings
    from counterfoil.worker import logs

    logs.configure()
    loaded, web = load_app(app) if app else None, WebSettings()

    async def until_stopped() -> None:
        async with server.serve(loaded, Settings(), web, host=host, port=port) as inbox:
            how = f"through {web.oidc_issuer}" if web.oidc_issuer else "by links from `counterfoil login`"
            print(f"The inbox is at {inbox.url} (listening on {host}:{inbox.port}).")
            for url in inbox.gateway_urls:
                print(f"MCP clients connect to {url}.")
            print(f"People sign in {how}.", flush=True)
            await asyncio.Event().wait()

    until_signalled(until_stopped())


@commands.command()
def login(name: As, roles: Roles = None, tenant: Tenant = None) -> None:
    """Print a one-time link that signs a person in to the web inbox, where single sign-on is not set up."""
    from counterfoil.core.errors import Refused
    from counterfoil.core.principal import Principal
    from counterfoil.web import credentials
    from counterfoil.web.settings import WebSettings, public_url

    async def link(client: "Client") -> str:
        if WebSettings().oidc_issuer and not client.settings.dev.web_url:
            raise Refused("With COUNTERFOIL_OIDC_ISSUER set, the inbox takes no links. Use single sign-on.")
        url = client.settings.inbox_url or f"http://localhost:{WEB_PORT}"
        who = Principal(name, roles or (), tenant=tenant)
        return public_url(url) + await client.db.write(lambda tx: credentials.issue_link(tx, who))

    print(with_client(link))


@tokens.command()
def create(
    name: As,
    roles: Roles = None,
    tenant: Tenant = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long it lasts.")] = 90,
    note: Annotated[str, typer.Option(help="What it is for.")] = "",
) -> None:
    """Print a new token that acts as this person or service. It cannot be shown again."""
    from datetime import timedelta

    from counterfoil.core.principal import Principal
    from counterfoil.core.values import storable
    from counterfoil.web import credentials

    who, lasts = Principal(name, roles or (), tenant=tenant), timedelta(days=days)
    secret = with_client(
        lambda client: client.db.write(lambda tx: credentials.issue_token(tx, who, lasts, storable(note)))
    )
    typer.echo(f"Token {credentials.id_of(secret)} lasts {days} days. It is shown only now.", err=True)
    print(secret)


@tokens.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens that still work."""
    from counterfoil.core.values import visible
    from counterfoil.web import credentials

    found = with_client(lambda client: client.db.read(credentials.list_tokens))
    if as_json:
        print_json(found)
    elif not found:
        print("No tokens. `counterfoil token create --as NAME` makes one.")
    else:
        for token in found:
            who, note = token.who, visible(" ".join(token.note.split()))
            about = f"{', '.join(who.roles) or 'no roles'}{f'; tenant {who.tenant}' if who.tenant else ''}"
            print(f"{token.id}  until {token.expires_at:%Y-%m-%d}  {who.id} ({about})  {note}".rstrip())


@tokens.command()
def revoke(id: Annotated[str, typer.Argument(help="As `token list` shows it.")]) -> None:
    """End one token at once."""
    from counterfoil.web import credentials

    token = with_client(lambda client: client.db.write(lambda tx: credentials.revoke_token(tx, id)))
    print(f"Revoked token {token.id} of {token.who.id}.")
