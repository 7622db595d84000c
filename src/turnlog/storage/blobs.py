"""The `blobs` and `blob_refs` tables: images and files, stored once by SHA-256 hash and kept while a log uses them."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..log.errors import CorruptLog
from .database import Database, Transaction
from .encryption.database import encrypt, encrypt_text
from .encryption.values import decrypt, found_at


class BlobUse(NamedTuple):
    """The event at `seq` names a blob. `body` is the blob's bytes, or None if the event gave only the hash."""

    seq: int
    hash: str
    body: bytes | None


def protect(tx: Transaction) -> None:
    """Stop other writers from deleting blobs until this write ends.

    They cannot see the references that this write is adding, and would take those blobs for unused.
    """
    tx.exclude("blobs", shared=True)


def save(tx: Transaction, log: int, uses: Iterable[BlobUse]) -> None:
    """Record that a log uses these blobs, and store the bytes of any that are new."""
    # Two writers that bring the same new blobs must insert them in the same order.
    ordered = sorted(uses, key=lambda use: (use.hash, use.seq))
    if ordered:
        protect(tx)
    for seq, digest, body in ordered:
        key = encrypt_text(tx, digest)
        tx.execute("INSERT INTO blob_refs (log, hash, seq) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (log, key, seq))
        if body is not None:
            stored = encrypt(tx, body, "blobs", digest)
            tx.execute("INSERT INTO blobs (hash, body) VALUES (?, ?) ON CONFLICT DO NOTHING", (key, stored))


def load(db: Database, digest: str) -> bytes | None:
    """Return the bytes of a blob, or None. Raise `CorruptLog` if they do not match the hash."""
    rows = db.query("SELECT body FROM blobs WHERE hash = ?", (encrypt_text(db, digest),))
    return checked(rows[0][0], digest) if rows else None


def checked(stored: Any, digest: str) -> bytes:
    """Return the bytes in a blob's `body`. Raise `CorruptLog` if they do not match the hash."""
    body = decrypt(found_at(stored, "blobs", digest))
    if not isinstance(body, bytes) or hashlib.sha256(body).hexdigest() != digest:
        raise CorruptLog(f"blob {digest} does not match its hash. Restore the store from a backup.")
    return body


def first_missing(tx: Transaction, log: int) -> int | None:
    """Return the seq of the log's first event that names a blob which is not stored, or None."""
    sql = "SELECT min(seq) FROM blob_refs r WHERE log = ? AND NOT EXISTS (SELECT 1 FROM blobs b WHERE b.hash = r.hash)"
    seq: int | None = tx.execute(sql, (log,)).fetchone()[0]
    return seq


def drop(tx: Transaction, log: int, start: int) -> None:
    """Forget the blobs that a log first used at seq `start` or later, and delete those that no other log uses."""
    dropped = tx.execute("DELETE FROM blob_refs WHERE log = ? AND seq >= ? RETURNING hash", (log, start)).fetchall()
    if dropped:
        tx.exclude("blobs")
    for (key,) in dropped:
        delete_if_unused(tx, key)


def delete_if_unused(tx: Transaction, key: str) -> None:
    """Delete the blob whose column `hash` is `key`, unless a log uses it. The caller must hold the "blobs" lock."""
    sql = "DELETE FROM blobs WHERE hash = ? AND NOT EXISTS (SELECT 1 FROM blob_refs WHERE hash = ?)"
    tx.execute(sql, (key, key))
