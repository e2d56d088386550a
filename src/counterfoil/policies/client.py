"""Questions to one OPA. Whatever goes wrong comes out as a PolicyFault."""

import json
import ssl
from typing import Any, Self

import aiohttp

from counterfoil.core.decision import PolicyFault
from counterfoil.core.values import Json, JsonObject, writer

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_PASSING = frozenset({408, 429, 502, 503, 504})  # from a proxy in front of OPA
_encode = writer(separators=(",", ":"), allow_nan=False, check_circular=False)


class Opa:
    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None = None) -> None:
        self.asking = 0
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._tls = tls
        self.move_to(url)

    def move_to(self, url: str) -> None:
        self.url = url.rstrip("/")

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers=self.headers,
            connector=aiohttp.TCPConnector(ssl=self._tls or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
            json_serialize=_encode,
            raise_for_status=_raise_fault,
            timeout=_TIMEOUT,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def ask(self, rule: str, input: Json, **options: str) -> JsonObject:
        """OPA's whole reply for one entry point of the base policy. It has a `result`."""
        options["strict-builtin-errors"] = "true"  # or a deny rule whose built-in fails denies nothing
        self.asking += 1
        try:
            url = f"{self.url}/v1/data/counterfoil/{rule}"
            async with self._session.post(url, params=options, json={"input": input}) as response:
                reply = await response.json()
        except (aiohttp.ContentTypeError, json.JSONDecodeError) as error:
            raise PolicyFault("OPA's reply is not JSON.", transient=False) from error
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise PolicyFault(f"OPA at {self.url} cannot be reached: {cause}.", transient=True) from error
        except (TypeError, ValueError) as error:
            raise PolicyFault(f"The policy input is not JSON: {error}.", transient=False) from error
        finally:
            self.asking -= 1
        if not isinstance(reply, dict) or "result" not in reply:
            raise PolicyFault(f"OPA has no answer: data.counterfoil.{rule} is undefined.", transient=False)
        return reply


async def _raise_fault(response: aiohttp.ClientResponse) -> None:
    if response.status == 200:
        return
    if response.status in (401, 403):
        raise PolicyFault("OPA refused the token. Check COUNTERFOIL_OPA_TOKEN.", transient=False)
    try:
        errors = (await response.json())["errors"]
        message = f"A rule failed: {'; '.join(map(_describe, errors))}."
    except (aiohttp.ContentTypeError, ValueError, LookupError, TypeError):
        message = f"OPA answered with HTTP {response.status}."
    raise PolicyFault(message, transient=response.status in _PASSING)


def _describe(error: dict[str, Any]) -> str:
    message, place = error["message"], error.get("location", {})
    if error["code"] == "eval_builtin_error":  # the rest can quote an argument's value
        message = f"{message.partition(':')[0]} could not use what it was given"
    return f"{place.get('file', '').rpartition('/')[2]}:{place.get('row')}: {message}"
