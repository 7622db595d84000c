"""The key that a user gives: where it comes from, and how a good one is made. No message here may quote it."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ...log.errors import InvalidInput

KeyArgument: TypeAlias = str | Literal[False] | None
"""A key, or None for the one in the environment, or False for no key at all."""

VARIABLE = "TURNLOG_ENCRYPTION_KEY"
_GENERATED = "turnlog-key-"


@dataclass(frozen=True)
class Secret:
    """A user's key, in a form that no repr shows."""

    value: bytes = field(repr=False)

    @property
    def is_generated(self) -> bool:
        """Whether `new_encryption_key` made it, so that it is too random to need stretching."""
        return re.fullmatch(_GENERATED.encode() + b"[0-9a-f]{64}", self.value) is not None


def new_encryption_key() -> str:
    """Return a new random key for `encryption_key`. Keep it safe: without it, the store cannot be read."""
    return _GENERATED + os.urandom(32).hex()


def checked_secret(key: object, name: str) -> Secret:
    """Return a key as bytes. `name` says where it came from, for an error.

    A key often comes from a file or a keyboard, so a byte order mark, white space at its ends and the way that its
    accents are composed do not count.
    """
    import unicodedata

    if not isinstance(key, str):
        raise InvalidInput(f"{name} must be a string, not {type(key).__name__}.")
    if not (text := key.removeprefix("\ufeff").strip()):
        raise InvalidInput(f"{name} is empty. Give a key, such as one from `turnlog keygen`, or leave it unset.")
    return Secret(unicodedata.normalize("NFC", text).encode(errors="surrogatepass"))


def secret_of(key: KeyArgument) -> Secret | None:
    """Return the key that `encryption_key` stands for, or None for a plain store."""
    if key is None:
        return checked_secret(os.environ[VARIABLE], VARIABLE) if VARIABLE in os.environ else None
    return None if key is False else checked_secret(key, "encryption_key")
