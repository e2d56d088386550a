"""Settings for sign-in, from COUNTERFOIL_* variables."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, SecretStr

from counterfoil.core.errors import SetupError
from counterfoil.settings import Settings
from counterfoil.web.paths import is_loopback, origin_of


class WebSettings(Settings):
    session_hours: float = Field(8, gt=0, le=24 * 30)

    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid email profile"
    oidc_id_claim: str = "email"
    oidc_roles_claim: str = "roles"
    oidc_tenant_claim: str | None = None
    oidc_audience: str | None = None  # of access tokens for MCP; by default, each gateway's own URL

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        if (self.oidc_issuer is None) != (self.oidc_client_id is None):
            raise SetupError("COUNTERFOIL_OIDC_ISSUER and COUNTERFOIL_OIDC_CLIENT_ID go together. Set both.")
        if self.oidc_audience and self.oidc_audience == self.oidc_client_id:
            raise SetupError(
                "COUNTERFOIL_OIDC_AUDIENCE is the inbox's client id, so ID tokens would open the gateways. "
                "Register the gateways with your provider as an API of their own."
            )
        if self.oidc_issuer:
            _require_tls("COUNTERFOIL_OIDC_ISSUER", self.oidc_issuer)


def public_url(url: str) -> str:
    """Check the address at which people reach the inbox."""
    _require_tls("COUNTERFOIL_WEB_URL", url)
    if urlsplit(url).path.strip("/"):
        raise SetupError("COUNTERFOIL_WEB_URL cannot have a path. Give the inbox a host name of its own.")
    return origin_of(url)


def _require_tls(name: str, url: str) -> None:
    if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
        raise SetupError(f"{name} must start with https://, unless it is http://localhost. It is {url!r}.")
