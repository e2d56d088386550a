"""AES-GCM for everything that Temporal stores, with keys derived from the deployment's secrets."""

import os
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from counterfoil.core.keys import Keyring

_ENCRYPTED = b"binary/encrypted"
_KEY_ID = "encryption-key-id"
_NONCE_BYTES = 12
_UNREADABLE = b'"This payload does not decrypt with COUNTERFOIL_SECRET or COUNTERFOIL_OLD_SECRETS."'


class Codec(PayloadCodec):
    """Encrypts with the current secret, and decrypts with that or an old one."""

    def __init__(self, keys: Keyring) -> None:
        self._ciphers = {id.encode(): AESGCM(key) for id, key in keys.derive("payloads").items()}
        self._current = keys.ids[0].encode()

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decrypt(payload) for payload in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._ciphers[self._current].encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": _ENCRYPTED, _KEY_ID: self._current}, data=nonce + sealed)

    def _decrypt(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != _ENCRYPTED:
            return payload  # from before encryption was on, or typed into the Temporal UI
        try:
            cipher, data = self._ciphers[payload.metadata.get(_KEY_ID, b"")], payload.data
            return Payload.FromString(cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None))
        except (KeyError, ValueError, InvalidTag):
            # Raising would fail the workflow's task for ever, on one bad signal from anyone.
            return Payload(metadata={"encoding": b"json/plain"}, data=_UNREADABLE)
