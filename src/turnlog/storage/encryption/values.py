"""The values that a read of an encrypted store returns. On a plain store's values, these functions do nothing.

Content is encrypted for one *place*, which is its table, its log and its position there. It decrypts only for a reader
that expects it in the same place, so a value that was moved reads as damaged.
"""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    from .cipher import Cipher

Place: TypeAlias = tuple[str | int | None, ...]
Value = TypeVar("Value", bytes, bytes | None)

PLACED, COMPARABLE = b"\x02", b"\x03"
"""One of these is the first byte of each encrypted value. They follow the codec bytes of plain values."""

DAMAGED = b""
"""This stands for a value that does not decrypt. It fails its checksum, and so is handled like any other damage."""


class Ciphertext(bytes):
    """A stored value that is still encrypted. It cannot be decrypted until `found_at` has given it a place."""

    cipher: "Cipher"
    place: Place = ()


class Decrypted(bytes):
    """A value that was stored with no place, such as an id or a hash, and has been decrypted already."""

    __slots__ = ()


def found_at(stored: Value, *place: str | int | None) -> Value:
    """Note where a value was read from, and return it. `codec.unpack` then decrypts it, if it is ever needed."""
    if type(stored) is Ciphertext:
        stored.place = stored.place or place
    elif type(stored) is Decrypted:  # Otherwise an id, whose bytes a user chooses, could be passed off as content.
        return DAMAGED
    return stored


def decrypt(stored: Any) -> Any:
    """Return a value as a plain store would hold it."""
    if type(stored) is Ciphertext:
        return stored.cipher.decrypt(stored, stored.place)
    return bytes(stored) if type(stored) is Decrypted else stored
