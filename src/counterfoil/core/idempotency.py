"""Idempotency keys that say whose they are, so that the books can tell even when the ledger has forgotten.

A key is 32 hex digits, which fits the 35 characters of a SEPA end-to-end id. The first 22 are a digest of the
call. The last 10 sign those with the deployment's salt, the app and the tool. To anyone else it is random.
"""

import hashlib
import re
from collections.abc import Iterable

from counterfoil.core.calls import Call
from counterfoil.core.runs import Run
from counterfoil.core.values import digest

_BODY, _MARK = 22, 10
_KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_AS_UUID = re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])")


def key_of(call: Call, run: Run, salt: str) -> str:
    """The key that every attempt of the call shares. One that has been stored never changes."""
    if call.key:
        return call.key
    bare = digest([call.id, call.fingerprint], run.nonce)
    return bare if call.bare_key else marked(bare, salt, run.task_queue, call.tool)


def marked(bare: str, salt: str, task_queue: str, tool: str) -> str:
    """The key of a call whose digest is `bare`."""
    body = bare[:_BODY]
    return f"{body}{_signature(body, salt) ^ _code(salt, task_queue, tool):0{_MARK}x}"


class Maker:
    """Tells which of an app's tools made a key. A stranger's passes for a given tool's once in 2**40."""

    def __init__(self, salt: str, task_queue: str, tools: Iterable[str]) -> None:
        self._salt = salt
        self._tools = {_code(salt, task_queue, tool): tool for tool in tools}

    def of(self, key: str) -> str | None:
        return self._tools.get(int(key[_BODY:], 16) ^ _signature(key[:_BODY], self._salt))


def key_in(text: str | None) -> str | None:
    """The key as it was sent. Back ends change its case, write it as a UUID, or put it among other words."""
    if not text:
        return None
    text = text.lower()
    found = _KEY.search(text) or _AS_UUID.search(text)
    return found[0].replace("-", "") if found else None


def _signature(body: str, salt: str) -> int:
    return int.from_bytes(hashlib.blake2b(body.encode(), key=salt.encode(), digest_size=_MARK // 2).digest())


def _code(salt: str, task_queue: str, tool: str) -> int:
    return int(digest(["maker", task_queue, tool], salt)[:_MARK], 16)
