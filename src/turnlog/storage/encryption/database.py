"""`EncryptedDatabase`, which stands between the storage package's SQL and a backend.

Invariant: no `bytes` reach the backend unencrypted. So a new table is covered without knowing of this module.

- A parameter that is plain `bytes`, such as an id or a hash, is encrypted so that equal values stay equal. It comes
  back decrypted, so lookups, joins and unique indexes work as in a plain store.
- Content is written with `encrypt`, and read with `values.found_at`. Both name its place, so that it cannot be moved.

Text and numbers pass as they are. The few that would give content away go through `encrypt_text` or `keyed_hash`.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...runtime.interrupts import guarded
from ..database import Database, Reclaiming, Result, Transaction, is_pipelined, writing_unsynced
from .values import Ciphertext, Decrypted, Value, decrypt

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

    def _parameters(self, parameters: Sequence[Any]) -> list[Any]:
        return [value if type(value) in _VISIBLE else self._stored(value) for value in parameters]

    def _stored(self, value: bytes) -> bytes:
        if type(value) is not Ciphertext:
            return self.cipher.encrypt_comparable(value) if isinstance(value, bytes) else value
        assert value.cipher is self.cipher, "a value of another store must be decrypted first"
        return bytes(value)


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

    @guarded
    def reading(self) -> Iterator[Transaction]:
        with self.backend.reading() as tx:
            yield _EncryptedTransaction(tx, self)

    @guarded
    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> Iterator[Transaction]:
        with self.backend.writing(timeout=timeout, repeatable=repeatable) as tx:
            yield _EncryptedTransaction(tx, self)

    @guarded
    def writing_unsynced(self) -> Iterator[Transaction]:
        with writing_unsynced(self.backend) as tx:
            yield _EncryptedTransaction(tx, self)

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
        return None if row is None else _rows(self._cipher, [row])[0]

    def fetchall(self) -> list[Any]:
        return _rows(self._cipher, self._backend.fetchall())


def _rows(cipher: "Cipher", rows: list[Any]) -> list[Any]:
    read = cipher.read
    return rows and [tuple([read(value) if type(value) is bytes else value for value in row]) for row in rows]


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


def keyed_hash(store: Database | Transaction, digest: bytes) -> bytes:
    """Return a hash that only the store's key can repeat, for one that will be stored as a number."""
    return store.cipher.encrypt_comparable(digest)[1:] if isinstance(store, _Encrypting) else digest


def keyed_terms(store: Database | Transaction, terms: Collection[int]) -> Collection[int]:
    """Return the search terms as the index holds them, in the same order."""
    return store.cipher.keyed_numbers(terms) if isinstance(store, _Encrypting) else terms
