"""Wrapping a store's data key under the user's key. Importing this needs `cryptography`.

Only the wrapped key depends on the user's, so changing that rewrites one row.
"""

import os
from functools import lru_cache
from typing import Literal

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from .secret import Secret


class WrappedKey(msgspec.Struct, frozen=True):
    """A data key as it is stored. `kdf` names the way from the user's key and `salt` to the key that encrypts it."""

    kdf: Literal["hkdf", "scrypt"]
    salt: bytes
    nonce: bytes
    key: bytes


def wrap(data_key: bytes, secret: Secret) -> WrappedKey:
    kdf: Literal["hkdf", "scrypt"] = "hkdf" if secret.is_generated else "scrypt"
    salt, nonce = os.urandom(16), os.urandom(12)
    return WrappedKey(kdf, salt, nonce, _wrapper(kdf, salt, secret).encrypt(nonce, data_key, None))


def unwrap(wrapped: WrappedKey, secret: Secret) -> bytes | None:
    """Return the data key, or None if `secret` is not the one that it was wrapped under."""
    try:
        return _wrapper(wrapped.kdf, wrapped.salt, secret).decrypt(wrapped.nonce, wrapped.key, None)
    except (InvalidTag, ValueError):
        return None


@lru_cache(maxsize=256)
def _wrapper(kdf: str, salt: bytes, secret: Secret) -> AESGCM:
    """Derive the key that wraps the data key. It is remembered, so a process pays for scrypt once for each store.

    A key that a person chose may be guessed, so each guess is made to take 32 MiB and a good part of a second.
    """
    if kdf == "scrypt":
        return AESGCM(Scrypt(salt, 32, n=2**15, r=8, p=3).derive(secret.value))
    return AESGCM(HKDF(hashes.SHA256(), 32, salt, b"turnlog wrap").derive(secret.value))
