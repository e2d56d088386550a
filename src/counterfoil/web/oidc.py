"""Single sign-on: the authorization code flow with PKCE, and the person that its claims name."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import HTTPException, Request, Response
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from counterfoil.core.errors import Refused, SetupError
from counterfoil.core.principal import Principal
from counterfoil.web.settings import WebSettings

log = logging.getLogger("counterfoil.web")

CALLBACK = "/sign-in/callback"


class Provider:
    def __init__(self, settings: WebSettings, site_url: str) -> None:
        self._settings, self._callback = settings, site_url + CALLBACK
        secret = settings.oidc_client_secret
        self._client = OAuth().register(
            "provider",
            server_metadata_url=f"{str(settings.oidc_issuer).rstrip('/')}/.well-known/openid-configuration",
            client_id=settings.oidc_client_id,
            client_secret=secret.get_secret_value().strip() if secret else None,
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.split()])),
                "code_challenge_method": "S256",
                "timeout": 10,
            },
        )

    async def begin(self, request: Request) -> Response:
        with _explained():
            redirect: Response = await self._client.authorize_redirect(request, self._callback)
        return redirect

    async def finish(self, request: Request) -> Principal:
        with _explained():
            token = await self._client.authorize_access_token(request)
            claims = dict(token.get("userinfo") or {})  # the ID token's, once it is verified
            if claims and self._lacks_any(claims) and "userinfo_endpoint" in self._client.server_metadata:
                claims = dict(await self._client.userinfo(token=token)) | claims
        return principal_from(claims, self._settings)

    async def signing_keys(self) -> tuple[str, KeySet]:
        """The provider's name, exactly as its tokens spell it, and the keys that it signs with now."""
        try:
            keys = KeySet.import_key_set(await self._client.fetch_jwk_set(force=True))
            return self._client.server_metadata["issuer"], keys
        except (httpx2.HTTPError, JoseError, ValueError, KeyError, RuntimeError) as error:
            raise SetupError(f"COUNTERFOIL_OIDC_ISSUER gave no usable keys: {error!r}.") from error

    def _lacks_any(self, claims: Mapping[str, Any]) -> bool:
        """Some providers put little but `sub` in an ID token."""
        settings = self._settings
        wanted = [settings.oidc_id_claim, settings.oidc_roles_claim, settings.oidc_tenant_claim]
        wanted += ["email_verified"] if settings.oidc_id_claim == "email" else []
        return any(_claim(claims, name) is None for name in wanted if name)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("sign_in_failed: %.200r", error.error)
        raise HTTPException(403, "The sign-in was declined, or took too long. Start it again.") from None
    except (httpx2.HTTPError, ValueError) as error:
        raise SetupError(f"COUNTERFOIL_OIDC_ISSUER gave no usable answer: {error!r}.") from error


def principal_from(claims: Mapping[str, Any], settings: WebSettings) -> Principal:
    name = _text(claims, settings.oidc_id_claim, "COUNTERFOIL_OIDC_ID_CLAIM")
    if settings.oidc_id_claim == "email" and claims.get("email_verified") not in (True, "true"):
        raise Refused(
            "Your provider has not verified your email address. If it never does, "
            "set COUNTERFOIL_OIDC_ID_CLAIM to a claim that people cannot choose."
        )
    roles = _claim(claims, settings.oidc_roles_claim) or []
    roles = [roles] if isinstance(roles, str) else roles
    if not (isinstance(roles, list) and all(isinstance(role, str) for role in roles)):
        raise Refused(
            f"The claim {settings.oidc_roles_claim} is no list of names (COUNTERFOIL_OIDC_ROLES_CLAIM)."
        )
    # Without a tenant a person is outside all of them, so a missing claim must not pass.
    tenant = settings.oidc_tenant_claim and _text(
        claims, settings.oidc_tenant_claim, "COUNTERFOIL_OIDC_TENANT_CLAIM"
    )
    return Principal(name, roles, via="oidc", tenant=tenant)


def _text(claims: Mapping[str, Any], name: str, setting: str) -> str:
    if not isinstance(value := _claim(claims, name), str):
        raise Refused(f"Your provider sent no text in the claim {name} ({setting}).")
    return value


def _claim(claims: Any, name: str) -> Any:
    """A name is a claim's own, such as a URL, or a path, such as `realm_access.roles`."""
    if not isinstance(claims, Mapping):
        return None
    first, _, rest = name.partition(".")
    return claims[name] if name in claims else _claim(claims.get(first), rest)
