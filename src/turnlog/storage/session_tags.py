"""The tags that users put on sessions. Unlike labels they can change, so they are in no header.

A session's tags are one packed list in `tag_names`. Each also has a row in `tags`, the index of the list's filters.
"""

from collections.abc import Collection, Sequence

import msgspec

from ..log.errors import CorruptLog
from ..log.values import to_json
from . import inbox, logs
from .batched import all_rows, for_values
from .database import Database, Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at
from .logs import LogRow
from .segment_table import query_in
from .upgrade import has_table

_NAMES = msgspec.json.Decoder(tuple[str, ...])


def hash_of(name: str) -> bytes:
    """Return the value in `tags` by which the sessions with this tag are found."""
    return logs.tag_of("tag", name)


def load_packed(db: Database, tx: Transaction, wanted: Sequence[int]) -> dict[int, bytes]:
    """Return the packed tags of those of the `wanted` logs that have any."""
    if not wanted or not has_table(db, "tag_names", query_in(tx)):
        return {}
    rows = all_rows(for_values(tx, "SELECT log, body FROM tag_names WHERE log IN ({rows})", wanted))
    return {log: found_at(body, "tag_names", log) for log, body in rows}


def unpack_names(body: bytes | None) -> tuple[str, ...]:
    """Decode a session's tags. Damage, which `verify` reports, reads as none so that it does not break the list."""
    try:
        return () if body is None else _NAMES.decode(unpack(body))
    except CorruptLog:
        return ()


def load(db: Database, tx: Transaction, log: int) -> tuple[str, ...]:
    """Return a log's tags, sorted."""
    return unpack_names(load_packed(db, tx, [log]).get(log))


def save(tx: Transaction, row: LogRow, old: Collection[str], new: Collection[str]) -> None:
    """Change a log's tags from `old` to `new`. The store must be upgraded, and the caller must have locked `row`."""
    for name in set(old).difference(new):
        tx.execute("DELETE FROM tags WHERE log = ? AND tag = ?", (row.log, hash_of(name)))
    for name in new:
        sql = "INSERT INTO tags (log, tag, touched) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, (row.log, hash_of(name), row.touched))
    tx.execute("DELETE FROM tag_names WHERE log = ?", (row.log,))
    if new:
        body = encrypt(tx, pack(to_json(sorted(new))), "tag_names", row.log)
        tx.execute("INSERT INTO tag_names (log, body) VALUES (?, ?)", (row.log, body))
    # This tells a running owner to keep the rows of `tags` in the list's order.
    inbox.note_change(tx, row)
