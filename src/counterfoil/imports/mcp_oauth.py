"""OAuth for an MCP server. The SDK's client finds the endpoints, and gets and renews the tokens."""

from pathlib import Path

from mcp.client import oauth

from counterfoil.core.errors import SetupError
from counterfoil.core.values import visible
from counterfoil.imports.connections import Mcp
from counterfoil.imports.credentials import Credentials

_NAME = "Counterfoil"


def authorization(settings: Mcp, folder: Path, credentials: Credentials) -> oauth.UserAuth | None:
    """What puts a token on each request. It never asks a person: only `sign_in` does."""
    if not (given := settings.oauth):
        return None
    url, issuer, client_id, secret, key = (
        credentials.expand(text or "")
        for text in (settings.url, given.issuer, given.client_id, given.client_secret, given.tokens_key)
    )
    scopes = " ".join(given.scopes).split()
    try:
        client = None
        if client_id:
            client = oauth.RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret or None)
        store: oauth.OAuthStore
        if given.tokens:
            store = oauth.FileOAuthStore(folder / Path(given.tokens).expanduser(), encryption_key=key)
            server = oauth.ServerSettings(client=client, issuer=issuer or None, scopes=scopes or None)
        else:
            store = oauth.InMemoryOAuthStore()
            server = oauth.ServerSettings(client=client, grant=oauth.client_credentials, scopes=scopes)
        app = oauth.OAuthApp(_NAME, store=store, server_settings={url: server})
        return app.auth(url, user_id=_NAME)
    except ValueError as error:
        problem = credentials.blank(str(error)).replace("encryption_key", "tokens_key")
        raise SetupError(f"mcp.oauth cannot be used: {problem.rstrip('.')}.") from None


async def sign_in(auth: oauth.UserAuth, credentials: Credentials) -> None:
    """Have a person sign in with a browser, unless the tokens that are kept still serve."""
    try:
        try:
            await auth.get_access_token()
        except oauth.AuthorizationRequiredError:
            await oauth.authorize_in_browser(auth)
    except oauth.OAuthError as error:
        raise SetupError(
            visible(credentials.blank(f"Could not sign in to the MCP server: {error}"))
        ) from None
