"""The credentials that go with one HTTP call: from the environment, from the app's function, and OAuth's."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urljoin

from counterfoil.core.errors import SetupError
from counterfoil.core.failures import Code, ToolError
from counterfoil.core.principal import Principal
from counterfoil.imports.connections import OpenApi
from counterfoil.imports.credentials import Credentials
from counterfoil.imports.oauth import Client, Tokens
from counterfoil.imports.server import never_sent

Supplied = Mapping[str, str] | None
Supply = Callable[[Principal], Supplied | Awaitable[Supplied]]
SaveTokens = Callable[[Principal, dict[str, str]], object]


@dataclass(repr=False)
class Access:
    headers: dict[str, str]
    query: dict[str, str]
    client: Client | None
    token: str | None
    secrets: Credentials = field(compare=False)  # all of the above, to be kept out of what comes back


class SignIn:
    def __init__(self, file_name: str, settings: OpenApi) -> None:
        self.settings = settings
        self.tokens = Tokens(file_name)
        self.supply: Supply | None = None
        self.save_tokens: SaveTokens | None = None

    def fill_in(self, secrets: Credentials) -> Access:
        """The file's settings with their values. Raises SetupError for one that is missing."""
        settings = self.settings
        access = Access(
            secrets.headers(settings.headers), secrets.expand_all(settings.query), None, None, secrets
        )
        url = secrets.expand(settings.url)
        if oauth := settings.oauth:
            given = secrets.expand_all(
                oauth.stated("token_url", "client_id", "client_secret", "refresh_token")
            )
            access.token = oauth.access_token and secrets.expand(oauth.access_token)
            access.client = Client(
                token_url=urljoin(url, given["token_url"]),
                client_id=given["client_id"],
                client_secret=given.get("client_secret"),
                refresh_token=given.get("refresh_token"),
                secret_in=oauth.secret_in,
                scope=secrets.expand(" ".join(oauth.scopes)) or None,
                parameters=tuple(secrets.expand_all(oauth.parameters).items()),
            )
        return access

    async def access(self, principal: Principal, seconds: float) -> Access:
        """Raises a `ToolError` that says that nothing was sent."""
        try:
            async with asyncio.timeout(seconds):
                access = self.fill_in(Credentials(await self._supplied(principal)))
                if access.client:
                    save = self.save_tokens and partial(_run, self.save_tokens, principal)
                    access.token = await self.tokens.get(access.client, access.token, save, access.secrets)
                    access.headers["Authorization"] = f"Bearer {access.token}"
                return access
        except TimeoutError:
            raise never_sent("Signing in to the service took too long.") from None
        except SetupError as error:
            raise ToolError(Code.NOT_AUTHORIZED, f"{error} Nothing was sent.") from None

    def reject(self, access: Access) -> None:
        if access.client and access.token:
            self.tokens.reject(access.client, access.token)

    async def _supplied(self, principal: Principal) -> Mapping[str, str]:
        try:
            return dict(await _run(self.supply, principal) or {}) if self.supply else {}
        except Exception as error:  # only its kind is told: its text may quote a credential
            raise never_sent(
                f"The function that gives credentials failed ({type(error).__name__})."
            ) from None


async def _run(function: Callable[..., Any], *args: object) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    # Not in the call's context: a thread that hangs there would count as a write that is still running.
    result = await Context().run(asyncio.get_running_loop().run_in_executor, None, function, *args)
    return await result if inspect.isawaitable(result) else result
