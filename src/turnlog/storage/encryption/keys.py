"""The row of `settings` that marks a store as encrypted, and holds its wrapped data key.

The row is written in the transaction that creates the store. So a store is encrypted from birth or never, and no
process can have opened it as a plain one.
"""

import os
from typing import cast

import msgspec

from ...log.errors import CorruptLog, EncryptionKeyError, InvalidState, StorageError, UnsupportedFormat
from ..database import Database, Transaction
from ..encoding.codec import pack, unpack
from ..schema import FIRST_VERSION
from ..upgrade import add_version_2, is_upgraded
from .database import EncryptedDatabase
from .secret import VARIABLE, Secret
from .values import PLACED

_SETTING = "encryption"
_LOAD = (
    "SELECT (SELECT value FROM settings WHERE name = ?), (SELECT substr(header, 1, 1) FROM logs ORDER BY log LIMIT 1)"
)


def require_library() -> None:
    """Raise unless `cryptography` is installed. It is optional, so the modules that use it are imported late."""
    try:
        from . import cipher, wrapping  # noqa: F401
    except ImportError as error:
        raise StorageError(
            f"encryption needs cryptography, which cannot be imported ({error}). In a clone of turnlog, run: "
            'pip install ".[encryption]"'
        ) from error


def encrypt_new_store(secret: Secret, db: Database, tx: Transaction) -> None:
    """Give a store that `tx` is creating a random data key. It starts at version 2, which older releases refuse."""
    add_version_2(db, tx)
    _save(tx, os.urandom(32), secret)


def refuse_encrypted(db: Database) -> None:
    """Raise if a store of version 2, for which no key was given, needs one."""
    if _load(db) is not None:
        raise EncryptionKeyError(
            f"the store at {db.name} is encrypted, and no key was given. Set {VARIABLE}, or pass encryption_key=."
        )


def unlock(db: Database, version: int, secret: Secret) -> EncryptedDatabase:
    """Return the decrypted view of a backend that was opened at this format version, if `secret` is its key."""
    from .cipher import Cipher
    from .wrapping import WrappedKey, unwrap

    stored = _load(db) if version > FIRST_VERSION or is_upgraded(db) else None
    if stored is None:
        raise EncryptionKeyError(
            f"the store at {db.name} is not encrypted, but a key was given. Leave out encryption_key= and unset "
            f"{VARIABLE} to use it as it is, or encrypt it with `turnlog copy --encrypt`."
        )
    try:
        wrapped = msgspec.json.decode(unpack(stored), type=WrappedKey)
    except CorruptLog:
        raise CorruptLog(f"the data key of the store at {db.name} is damaged. Restore it from a backup.") from None
    except msgspec.MsgspecError:
        raise UnsupportedFormat(f"the store at {db.name} is encrypted in a newer way. Upgrade turnlog.") from None
    if (data_key := unwrap(wrapped, secret)) is None:
        raise EncryptionKeyError(
            f"the key is wrong for the store at {db.name}. Give the one that it was created with, or last changed to."
        )
    return EncryptedDatabase(db, Cipher(data_key))


def change_key(db: Database, secret: Secret) -> None:
    """Wrap the data key under another of the user's keys, and erase the old row where the backend can."""
    if not isinstance(db, EncryptedDatabase):
        raise InvalidState(f"the store at {db.name} is not encrypted. Encrypt it with `turnlog copy --encrypt`.")
    with db.backend.writing() as tx:
        _save(tx, db.cipher.data_key, secret)
    if empty_wal := getattr(db.backend, "empty_wal", None):
        empty_wal()


def _load(db: Database) -> bytes | None:
    """Return the row's value, or None if the store is plain. Raise if it is encrypted and the row is gone."""
    ((stored, first_byte),) = db.query(_LOAD, (_SETTING,))
    if stored is None and first_byte == PLACED:
        raise CorruptLog(f"the data key of the encrypted store at {db.name} is missing. Restore it from a backup.")
    return cast("bytes | None", stored)


def _save(tx: Transaction, data_key: bytes, secret: Secret) -> None:
    from .wrapping import wrap

    sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(sql, (_SETTING, pack(msgspec.json.encode(wrap(data_key, secret)), compress_from=1024)))
