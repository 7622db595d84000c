"""The `settings` table of format version 2, which holds what every process of a store must agree on."""

from typing import Any

import msgspec

from .database import Database, Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at
from .segment_table import query_in
from .upgrade import is_upgraded


def read(db: Database, tx: Transaction, name: str) -> Any:
    """Return a setting's value, or None if it has none."""
    if not is_upgraded(db, query_in(tx)):
        return None
    found = tx.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchall()
    return msgspec.json.decode(unpack(found_at(found[0][0], "settings", name))) if found else None


def write(tx: Transaction, name: str, value: object) -> None:
    """Store a setting. The store must have been upgraded."""
    sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.execute(sql, (name, encrypt(tx, pack(msgspec.json.encode(value)), "settings", name)))
