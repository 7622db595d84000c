"""The ciphers of one store, whose keys are all derived from its data key. Importing this needs `cryptography`."""

import os
import struct
import sys
import threading
import time
from array import array
from collections.abc import Callable, Collection
from functools import lru_cache

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import ciphers, hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from .values import COMPARABLE, DAMAGED, PLACED, Ciphertext, Decrypted, Place

_PREFIX = struct.Struct(">cI12s")
"""A placed value starts with its first byte, the hour of its key, and its nonce."""
_REMEMBERED, _LONGEST_REMEMBERED = 4096, 256


class Cipher:
    """This encrypts and decrypts a store's values. Any thread may use it."""

    def __init__(self, data_key: bytes) -> None:
        self.data_key = data_key
        self._siv = AESSIV(self._derive(b"comparable", 64))
        self._of_hour = lru_cache(_REMEMBERED)(lambda hour: AESGCM(self._derive(b"hour %d" % hour)))
        self._of_thread = threading.local()
        # The same few ids and hashes pass through most statements.
        self._encrypt_short = lru_cache(_REMEMBERED)(self._encrypt_comparable)
        self._decrypt_short = lru_cache(_REMEMBERED)(self._decrypt_comparable)

    def encrypt(self, value: bytes, place: Place) -> Ciphertext:
        """Encrypt a value for one place, with AES-256-GCM.

        Random nonces are safe for 2**32 values under one key, so each hour has a key of its own. That allows a million
        values a second for ever, and writers need not agree on anything.
        """
        hour, nonce = int(time.time() // 3600), os.urandom(12)
        body = self._of_hour(hour).encrypt(nonce, value, msgspec.json.encode(place))
        stored = Ciphertext(_PREFIX.pack(PLACED, hour, nonce) + body)
        stored.cipher, stored.place = self, place
        return stored

    def decrypt(self, stored: bytes, place: Place) -> bytes:
        """Undo `encrypt`. Return `DAMAGED` if the value was changed, or is from another place."""
        try:
            first, hour, nonce = _PREFIX.unpack_from(stored)
            value = self._of_hour(hour).decrypt(nonce, memoryview(stored)[_PREFIX.size :], msgspec.json.encode(place))
        except (InvalidTag, struct.error, TypeError):  # The place comes from columns, which may be damaged too.
            return DAMAGED
        return value if first == PLACED else DAMAGED

    def encrypt_comparable(self, value: bytes) -> bytes:
        """Encrypt a value with AES-256-SIV, under which equal values stay equal, so that SQL can look them up."""
        if len(value) > _LONGEST_REMEMBERED:
            return self._encrypt_comparable(value)
        return self._encrypt_short(value)

    def read(self, stored: bytes) -> bytes:
        """Return what a query yields for a stored value: `Decrypted` if it is comparable, or else `Ciphertext`."""
        if stored[:1] == COMPARABLE:
            decrypt = self._decrypt_comparable if len(stored) > _LONGEST_REMEMBERED else self._decrypt_short
            if (value := decrypt(stored)) is not None:
                return value
        ciphertext = Ciphertext(stored)
        ciphertext.cipher = self
        return ciphertext

    def keyed_numbers(self, numbers: Collection[int]) -> list[int]:
        """Map 32-bit numbers to others in a way that only the key can repeat: to the start of one AES block each."""
        blocks = array("I", bytes(16 * len(numbers)))
        blocks[::4] = _little_endian(array("I", list(numbers)))
        encrypted = array("I", self._block_encryptor().update(blocks.tobytes()))
        return _little_endian(encrypted[::4]).tolist()

    def _block_encryptor(self) -> ciphers.CipherContext:
        """Return this thread's encryptor of whole blocks. It keeps nothing between calls, and is slow to make."""
        if not hasattr(self._of_thread, "encryptor"):
            key = ciphers.algorithms.AES(self._derive(b"search"))
            self._of_thread.encryptor = ciphers.Cipher(key, ciphers.modes.ECB()).encryptor()
        encryptor: ciphers.CipherContext = self._of_thread.encryptor
        return encryptor

    def _derive(self, purpose: bytes, length: int = 32) -> bytes:
        return HKDFExpand(hashes.SHA256(), length, b"turnlog " + purpose).derive(self.data_key)

    def _encrypt_comparable(self, value: bytes) -> bytes:
        return value and COMPARABLE + self._siv.encrypt(value, None)  # Queries rely on b"" sorting first.

    def _decrypt_comparable(self, stored: bytes) -> Decrypted | None:
        try:
            return Decrypted(self._siv.decrypt(stored[1:], None))
        except (InvalidTag, ValueError):
            return None


def _little_endian(numbers: "array[int]") -> "array[int]":
    """Convert numbers between this machine's byte order and the stored one."""
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def temporary_mask() -> Callable[[int, bytes], bytes]:
    """Return a function that encrypts or decrypts the bytes at an offset of one file, under a new random key.

    This is AES-256-CTR, so no offset may be written twice. The file has no name, and lasts only for one call.
    """
    key = ciphers.algorithms.AES(os.urandom(32))

    def mask(offset: int, data: bytes) -> bytes:
        block, skipped = divmod(offset, 16)
        encryptor = ciphers.Cipher(key, ciphers.modes.CTR(block.to_bytes(16))).encryptor()
        encryptor.update(bytes(skipped))
        return encryptor.update(data)

    return mask
