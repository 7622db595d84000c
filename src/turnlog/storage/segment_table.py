"""The `segments` table, in which each row holds a range of one log's events.

A segment has three parts, each in its own column, so that a reader fetches only the kinds of event that it needs.
`encoding/segments.py` says what is inside them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .database import Database, Result, Transaction
from .encoding.codec import encode, pack
from .encoding.segments import Segment
from .encryption.database import encrypt, is_encrypted
from .encryption.values import DAMAGED, found_at

Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""A function that runs a statement with its parameters and returns the rows, as `Database.query` does."""

# Each of these chooses the parts that a read fetches. The other parts come back as None.
ALL_PARTS = "others, messages, chunks"
NO_CHUNKS = "others, messages, NULL"
ONLY_MESSAGES = "NULL, messages, NULL"
ONLY_OTHERS = "others, NULL, NULL"

START_OF_HOLDER = "(SELECT max(start) FROM segments WHERE log = ? AND start <= ?)"
"""The SQL for the first seq of the segment that holds a seq. Its parameters are the log and that seq."""

_NAMES = ("others", "messages", "chunks")
_NO_EVENTS = pack(encode([]))
"""An encrypted store keeps this for an empty part, because anyone could put NULL in place of events."""


def segment_of(store: Database | Transaction, log: int, columns: Sequence[Any], parts: str = ALL_PARTS) -> Segment:
    """Return the segment in a row of `start`, `stop` and `parts`, which was read from `log`."""
    if not is_encrypted(store):
        return Segment._make(columns)
    start, stop, others, messages, chunks = columns
    return Segment(
        start,
        stop,
        found_at(others or DAMAGED, "others", log, start, stop) if "others" in parts else None,
        found_at(messages or DAMAGED, "messages", log, start, stop) if "messages" in parts else None,
        found_at(chunks or DAMAGED, "chunks", log, start, stop) if "chunks" in parts else None,
    )


def segments_in(tx: Transaction, answer: Result, log: int, parts: str = ALL_PARTS) -> list[Segment]:
    return [segment_of(tx, log, row, parts) for row in answer.fetchall()]


def ask_from(tx: Transaction, log: int, start: int) -> Result:
    """Send the query for a log's segments from seq `start` on."""
    sql = f"SELECT start, stop, {ALL_PARTS} FROM segments WHERE log = ? AND start >= ? ORDER BY start"
    return tx.execute(sql, (log, start))


def holding(store: Database | Transaction, query: Query, log: int, seq: int) -> Segment | None:
    """Return the segment that holds `seq`. If that one is missing, return the last one before it, or None."""
    sql = f"SELECT start, stop, {ALL_PARTS} FROM segments WHERE log = ? AND start = {START_OF_HOLDER}"
    rows = query(sql, (log, log, seq))
    return segment_of(store, log, rows[0]) if rows else None


def query_in(tx: Transaction) -> Query:
    """Return a `Query` that reads inside `tx`."""
    return lambda sql, parameters: tx.execute(sql, parameters).fetchall()


def insert_segment(tx: Transaction, log: int, segment: Segment) -> None:
    sql = "INSERT INTO segments (log, start, stop, others, messages, chunks) VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(sql, (log, segment.start, segment.stop, *stored_parts(tx, log, segment)))


def stored_parts(tx: Transaction, log: int, segment: Segment) -> tuple[bytes | None, ...]:
    """Return the parameters that store a segment's three parts in `log`."""
    if not is_encrypted(tx):
        return segment[2:]
    return tuple(
        encrypt(tx, _NO_EVENTS if part is None else part, name, log, segment.start, segment.stop)
        for name, part in zip(_NAMES, segment[2:], strict=True)
    )


def delete_segment(tx: Transaction, log: int, start: int) -> None:
    tx.execute("DELETE FROM segments WHERE log = ? AND start = ?", (log, start))
