"""Settings, from COUNTERFOIL_* variables. Temporal's own come through its envconfig."""

from pathlib import Path

from pydantic import SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="COUNTERFOIL_", env_ignore_empty=True)

    home: Path = Path(".counterfoil")
    database_url: SecretStr | None = None
    secret: SecretStr | None = None
    old_secrets: SecretStr | None = None  # comma-separated; they verify but no longer sign
    task_queue: str = "counterfoil"
    temporal_address: str | None = None  # overrides TEMPORAL_ADDRESS

    opa_url: str | None = None
    opa_token: SecretStr | None = None
    opa_ca_file: Path | None = None
    shadow_policies: Path | None = None

    metrics_address: str | None = None
    web_url: str | None = None  # where people reach the web inbox, for links
    temporal_ui_url: str | None = None
