"""A provider's errors, sorted by whether waiting can mend them, in messages that hold no key."""

import os
from collections.abc import Iterable, Mapping

from pydantic_ai import exceptions as provider

from counterfoil.core.conversation import ContextOverflow, FilesRefused, ModelRefused, ModelUnavailable
from counterfoil.core.redaction import without_keys
from counterfoil.core.values import clip, visible

_PASSING = (
    provider.ModelRateLimitError,
    provider.ModelUnavailableError,
    provider.ModelServerError,
    provider.ModelConnectionError,
    provider.ModelRequestTimeout,
    provider.ModelEmptyResponseError,
    provider.ModelInvalidResponseError,
)


def fault_from(
    error: Exception, model: str, secrets: Iterable[str], *, with_files: bool = False
) -> Exception:
    status = error.status_code if isinstance(error, provider.ModelHTTPError) else 0
    text = f"{model} answered {status}" if status else model
    text += f": {brief(_explanation(error), secrets)}"
    if isinstance(error, provider.ModelContextWindowExceededError) or status == 413:
        return ContextOverflow(text)
    if isinstance(error, provider.ModelAuthenticationError) or status == 401:
        return ModelRefused(f"{text} Check the API key on the worker.")
    if isinstance(error, provider.ModelQuotaExceededError):  # a 429 that lasts until someone pays
        return ModelRefused(text)
    garbled = type(error) is provider.ModelAPIError  # such as a gateway's page in place of JSON
    if garbled or isinstance(error, _PASSING) or status in (408, 409, 429) or status >= 500:
        return ModelUnavailable(text, retry_after=getattr(error, "retry_after", None))
    return FilesRefused(text) if with_files and status in (400, 404, 415, 422) else ModelRefused(text)


def _explanation(error: Exception) -> str:
    if isinstance(error, provider.ModelHTTPError):
        body = error.body
        for key in ("error", "message"):
            body = body.get(key, body) if isinstance(body, Mapping) else body
        return str(body or "no reason given")
    if isinstance(error, provider.AgentRunError | provider.UserError):
        return error.message
    return f"{type(error).__name__}: {error}"


def brief(text: str, secrets: Iterable[str] = ()) -> str:
    """One short sentence."""
    line = " ".join(without_keys(text, os.environ, secrets).split())
    return visible(clip(line, 300)).rstrip(".") + "."
