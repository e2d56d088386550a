"""Keeping secrets and sensitive values out of text that leaves a tool."""

import re
from collections.abc import Callable, Collection, Mapping

from counterfoil.core.values import Json

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_SHORTEST = 8  # anything shorter would match ordinary words


class Redactor:
    """Blanks the deployment's secrets: those in its environment, and any that it is told of."""

    def __init__(self, environment: Mapping[str, str], *known: str) -> None:
        secrets = [*known, *(value for name, value in environment.items() if _SECRET_NAME.search(name))]
        secrets += [found for value in environment.values() for found in _URL_PASSWORD.findall(value)]
        self._secrets = sorted({s for s in secrets if len(s) >= _SHORTEST}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    def within(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self.within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.within(item) for item in value]
        return self(value) if isinstance(value, str) else value


def mask(value: Json, names: Collection[str], cover: Callable[[Json], Json]) -> Json:
    """Replace the value of every field with one of these names, at any depth."""
    if not names:
        return value
    if isinstance(value, dict):
        return {k: cover(v) if k in names else mask(v, names, cover) for k, v in value.items()}
    if isinstance(value, list):
        return [mask(item, names, cover) for item in value]
    return value
