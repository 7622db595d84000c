"""The ciphers of one store, whose keys are all derived from its data key. Importing this needs `cryptography`."""

import os
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterable
from functools import lru_cache

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import ciphers, hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from .values import COMPARABLE, DAMAGED, PLACED, Ciphertext, Decrypted, Place

_NONCE, _BODY = 5, 17
"""These are the offsets in a placed value. Before its nonce come its first byte and the hour of its key."""
_REMEMBERED, _LONGEST_REMEMBERED = 4096, 256
_WORTH_A_VIEW = 8192
"""A value that is shorter than this is quicker to copy than to view."""
_encode_place = msgspec.json.Encoder().encode


class _Keys:
    """The keys that are derived from one data key."""

    def __init__(self, data_key: bytes) -> None:
        self._data_key = data_key
        self.siv = AESSIV(self._derive(b"comparable", 64))
        self.of_hour = lru_cache(_REMEMBERED)(self._derive_for_hour)
        self._of_thread = threading.local()

    def block_encryptor(self) -> ciphers.CipherContext:
        """Return this thread's encryptor of whole blocks. It keeps nothing between calls, and is slow to make."""
        if not hasattr(self._of_thread, "encryptor"):
            key = ciphers.algorithms.AES(self._derive(b"search"))
            self._of_thread.encryptor = ciphers.Cipher(key, ciphers.modes.ECB()).encryptor()
        encryptor: ciphers.CipherContext = self._of_thread.encryptor
        return encryptor

    def _derive(self, purpose: bytes, length: int = 32) -> bytes:
        return HKDFExpand(hashes.SHA256(), length, b"turnlog " + purpose).derive(self._data_key)

    def _derive_for_hour(self, start: bytes) -> AESGCM:
        """Return the cipher of the placed values that have these bytes before their nonce."""
        if start[:1] != PLACED:
            raise InvalidTag
        return AESGCM(self._derive(b"hour %d" % int.from_bytes(start[1:])))


_keys_of = lru_cache(maxsize=256)(_Keys)
"""A process derives a store's keys once, however often it opens the store."""


class Cipher:
    """This encrypts and decrypts the values of one open store. Any thread may use it."""

    def __init__(self, data_key: bytes) -> None:
        self.data_key = data_key
        self._keys = _keys_of(data_key)
        self._siv, self._of_hour = self._keys.siv, self._keys.of_hour
        # The same few ids and hashes pass through most statements, in both directions.
        self._encrypted: dict[bytes, bytes] = {}
        self._decrypted: dict[bytes, Decrypted] = {}

    def encrypt(self, value: bytes, place: Place) -> Ciphertext:
        """Encrypt a value for one place, with AES-256-GCM.

        Random nonces are safe for 2**32 values under one key, so each hour has a key of its own. That allows a million
        values a second for ever, and writers need not agree on anything.
        """
        start, nonce = PLACED + int(time.time() // 3600).to_bytes(4), os.urandom(12)
        stored = Ciphertext(start + nonce + self._of_hour(start).encrypt(nonce, value, _encode_place(place)))
        stored.cipher, stored.place = self, place
        return stored

    def decrypt(self, stored: bytes, place: Place) -> bytes:
        """Undo `encrypt`. Return `DAMAGED` if the value was changed, or is from another place."""
        try:
            body = stored[_BODY:] if len(stored) < _WORTH_A_VIEW else memoryview(stored)[_BODY:]
            return self._of_hour(stored[:_NONCE]).decrypt(stored[_NONCE:_BODY], body, _encode_place(place))
        except (InvalidTag, ValueError, TypeError):  # The place comes from columns, which may be damaged too.
            return DAMAGED

    def encrypt_comparable(self, value: bytes) -> bytes:
        """Encrypt a value with AES-256-SIV, under which equal values stay equal, so that SQL can look them up."""
        if not value:  # Queries rely on b"" sorting first.
            return b""
        if (stored := self._encrypted.get(value)) is None:
            stored = COMPARABLE + self._siv.encrypt(value, None)
            self._remember(Decrypted(value), stored)
        return stored

    def write(self, value: bytes) -> bytes:
        """Return what to store for a parameter: a `Ciphertext` as it is, and anything else as a comparable value."""
        if type(value) is not Ciphertext:
            return self.encrypt_comparable(value)
        assert value.cipher is self, "a value of another store must be decrypted first"
        return bytes(value)

    def read(self, stored: bytes) -> bytes:
        """Return what a query yields for a stored value: `Decrypted` if it is comparable, or else `Ciphertext`."""
        if stored[:1] == COMPARABLE and (value := self._decrypted.get(stored) or self._decrypt_comparable(stored)):
            return value
        ciphertext = Ciphertext(stored)
        ciphertext.cipher = self
        return ciphertext

    def keyed_numbers(self, numbers: Iterable[int]) -> list[int]:
        """Map 32-bit numbers to others in a way that only the key can repeat: to the start of one AES block each."""
        plain = _little_endian(array("I", list(numbers)))
        blocks = array("I", bytes(16 * len(plain)))
        blocks[::4] = plain
        encrypted = array("I", self._keys.block_encryptor().update(blocks.tobytes()))
        return _little_endian(encrypted[::4]).tolist()

    def _decrypt_comparable(self, stored: bytes) -> Decrypted | None:
        try:
            value = Decrypted(self._siv.decrypt(stored[1:], None))
        except (InvalidTag, ValueError):
            return None
        self._remember(value, stored)
        return value

    def _remember(self, value: Decrypted, stored: bytes) -> None:
        if len(self._encrypted) >= _REMEMBERED:
            self._encrypted, self._decrypted = {}, {}
        if len(value) <= _LONGEST_REMEMBERED:
            self._encrypted[value], self._decrypted[stored] = stored, value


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
