"""`EncryptedDatabase`, which stands between the storage package's SQL and a backend.

Invariant: no `bytes` reach the backend unencrypted. So a new table is covered without knowing of this module.

- A parameter that is plain `bytes`, such as an id or a hash, is encrypted so that equal values stay equal. It comes
  back decrypted, so lookups, joins and unique indexes work as in a plain store.
- Content is written with `encrypt`, and read with `values.found_at`. Both name its place, so that it cannot be moved.

Text and numbers pass as they are. The few that would give content away go through `encrypt_text` or `keyed_hash`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

from ...runtime.interrupts import Converted
from ..database import Database, Reclaiming, Result, Transaction, is_pipelined, writing_unsynced
from .values import Ciphertext, Decrypted, Place, Value, decrypt

if TYPE_CHECKING:
    from .cipher import Cipher

_TEXT = "encrypted:"
"""Encrypted text is this, followed by the ciphertext in hexadecimal."""
_VISIBLE = frozenset([int, str, type(None)])


class _Encrypting:
    """This base class converts the parameters and the rows of statements."""

    __slots__ = ("cipher", "dialect")
    cipher: "Cipher"
    dialect: str

    def _parameters(self, parameters: Sequence[Any]) -> Sequence[Any]:
        if _VISIBLE.issuperset(map(type, parameters)):
            return parameters
        write = self.cipher.write
        return [
            write(value) if type(value) not in _VISIBLE and isinstance(value, bytes) else value for value in parameters
        ]


class EncryptedDatabase(_Encrypting):
    """This is the `Database` of an encrypted store. `backend` holds the ciphertext."""

    def __init__(self, backend: Database, cipher: "Cipher") -> None:
        self.backend, self.cipher = backend, cipher
        self.name, self.timeout = backend.name, backend.timeout
        self.dialect, self.for_update = backend.dialect, backend.for_update
        self.pipelined = is_pipelined(backend)

    @property
    def path(self) -> str:
        """The backend's file. As on the backend, there is no such attribute unless the store is a file."""
        path: str = self.backend.path  # type: ignore[attr-defined]
        return path

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        return _rows(self.cipher, self.backend.query(sql, self._parameters(parameters)))

    def reading(self) -> AbstractContextManager[Transaction]:
        return Converted(self.backend.reading(), self._wrap)

    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> AbstractContextManager[Transaction]:
        return Converted(self.backend.writing(timeout=timeout, repeatable=repeatable), self._wrap)

    def writing_unsynced(self) -> AbstractContextManager[Transaction]:
        return Converted(writing_unsynced(self.backend), self._wrap)

    def owner(self) -> str:
        return self.backend.owner()

    def is_alive(self, tx: Transaction, owner: str) -> bool:
        assert isinstance(tx, _EncryptedTransaction)
        return self.backend.is_alive(tx.backend, owner)

    def reclaim(self) -> None:
        if isinstance(self.backend, Reclaiming):
            self.backend.reclaim()

    def close(self) -> None:
        self.backend.close()

    def _wrap(self, tx: Transaction) -> Transaction:
        return _EncryptedTransaction(tx, self)


class _EncryptedTransaction(_Encrypting):
    __slots__ = ("backend",)

    def __init__(self, backend: Transaction, db: EncryptedDatabase) -> None:
        self.backend, self.cipher, self.dialect = backend, db.cipher, db.dialect

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Result:
        return _EncryptedResult(self.backend.execute(sql, self._parameters(parameters)), self.cipher)

    def exclude(self, name: str, *, shared: bool = False) -> None:
        self.backend.exclude(name, shared=shared)


class _EncryptedResult:
    __slots__ = ("_backend", "_cipher")

    def __init__(self, backend: Result, cipher: "Cipher") -> None:
        self._backend, self._cipher = backend, cipher

    @property
    def rowcount(self) -> int:
        return self._backend.rowcount

    def fetchone(self) -> Any:
        row = self._backend.fetchone()
        return row and _rows(self._cipher, [row])[0]

    def fetchall(self) -> list[Any]:
        return _rows(self._cipher, self._backend.fetchall())


def _rows(cipher: "Cipher", rows: list[Any]) -> list[Any]:
    if not rows or bytes not in map(type, chain.from_iterable(rows)):
        return rows
    read = cipher.read
    return [tuple([read(value) if type(value) is bytes else value for value in row]) for row in rows]


def rows_as_stored(tx: Transaction, sql: str, parameters: Sequence[Any]) -> list[Any]:
    """Run a query, and return its rows still encrypted. Pass each of their values to the function from `decrypter`.

    That is quicker than `found_at` for many small values that are all going to be used.
    """
    assert isinstance(tx, _EncryptedTransaction)
    return tx.backend.execute(sql, tx._parameters(parameters)).fetchall()  # noqa: SLF001 - this module's own class


def decrypter(tx: Transaction) -> Callable[[bytes, Place], bytes]:
    """Return the function that turns a stored value and its place into what a plain store would hold."""
    assert isinstance(tx, _EncryptedTransaction)
    return tx.cipher.decrypt


def is_encrypted(store: Database | Transaction) -> bool:
    return isinstance(store, _Encrypting)


def dialect_of(tx: Transaction) -> str:
    """Return the SQL dialect of an encrypted store's transaction."""
    assert isinstance(tx, _Encrypting)
    return tx.dialect


def encrypt(store: Database | Transaction, value: Value, *place: str | int | None) -> Value:
    """Return the parameter that stores `value` at `place`. The value may have been read from any store."""
    if type(value) is Ciphertext:
        value = decrypt(value)
    if value is not None and isinstance(store, _Encrypting):
        return store.cipher.encrypt(value, place)
    return value


def encrypt_text(store: Database | Transaction, text: str) -> str:
    """Return the parameter for a text column that must not be readable. Equal texts stay equal."""
    if isinstance(store, _Encrypting):
        return _TEXT + store.cipher.encrypt_comparable(text.encode()).hex()
    return text


def decrypt_text(store: Database | Transaction, stored: str) -> str:
    """Undo `encrypt_text`. Damaged text is returned as it is, and so matches nothing."""
    if isinstance(store, _Encrypting):
        with suppress(ValueError):
            if type(value := store.cipher.read(bytes.fromhex(stored.removeprefix(_TEXT)))) is Decrypted:
                return value.decode()
    return stored


def keyed_hash(store: Database | Transaction, value: bytes) -> bytes:
    """Return bytes whose first 16 are a hash that only the store's key can repeat. A plain store returns `value`."""
    return store.cipher.encrypt_comparable(value)[1:] if isinstance(store, _Encrypting) else value


def keyed_terms(store: Database | Transaction, terms: Collection[int]) -> Collection[int]:
    """Return the search terms as the index holds them, in the same order."""
    return store.cipher.keyed_numbers(terms) if isinstance(store, _Encrypting) else terms
