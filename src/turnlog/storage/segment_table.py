"""The `segments` table, in which each row holds a range of one log's events.

A segment has three parts, each in its own column, so that a reader fetches only the kinds of event that it needs.
`encoding/segments.py` says what is inside them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .database import Result, Transaction
from .encoding.segments import Segment
from .encryption.database import encrypt
from .encryption.values import found_at

Query: TypeAlias = Callable[[str, Sequence[Any]], list[Any]]
"""A function that runs a statement with its parameters and returns the rows, as `Database.query` does."""

# Each of these chooses the parts that a read fetches. The other parts come back as None.
ALL_PARTS = "others, messages, chunks"
NO_CHUNKS = "others, messages, NULL"
ONLY_MESSAGES = "NULL, messages, NULL"
ONLY_OTHERS = "others, NULL, NULL"

START_OF_HOLDER = "(SELECT max(start) FROM segments WHERE log = ? AND start <= ?)"
"""The SQL for the first seq of the segment that holds a seq. Its parameters are the log and that seq."""


def segment_of(log: int, columns: Sequence[Any]) -> Segment:
    """Return the segment in a row of `start`, `stop` and the three parts, which was read from `log`."""
    start, stop, others, messages, chunks = columns
    return Segment(
        start,
        stop,
        others and found_at(others, "others", log, start, stop),
        messages and found_at(messages, "messages", log, start, stop),
        chunks and found_at(chunks, "chunks", log, start, stop),
    )


def segments_in(answer: Result, log: int) -> list[Segment]:
    return [segment_of(log, row) for row in answer.fetchall()]


def ask_from(tx: Transaction, log: int, start: int) -> Result:
    """Send the query for a log's segments from seq `start` on."""
    sql = f"SELECT start, stop, {ALL_PARTS} FROM segments WHERE log = ? AND start >= ? ORDER BY start"
    return tx.execute(sql, (log, start))


def holding(query: Query, log: int, seq: int, parts: str = ALL_PARTS) -> Segment | None:
    """Return the segment that holds `seq`. If that one is missing, return the last one before it, or None."""
    sql = f"SELECT start, stop, {parts} FROM segments WHERE log = ? AND start = {START_OF_HOLDER}"
    rows = query(sql, (log, log, seq))
    return segment_of(log, rows[0]) if rows else None


def query_in(tx: Transaction) -> Query:
    """Return a `Query` that reads inside `tx`."""
    return lambda sql, parameters: tx.execute(sql, parameters).fetchall()


def insert_segment(tx: Transaction, log: int, segment: Segment) -> None:
    sql = "INSERT INTO segments (log, start, stop, others, messages, chunks) VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(sql, (log, segment.start, segment.stop, *stored_parts(tx, log, segment)))


def stored_parts(tx: Transaction, log: int, segment: Segment) -> tuple[bytes | None, ...]:
    """Return the parameters that store a segment's three parts in `log`."""
    start, stop, others, messages, chunks = segment
    return (
        others and encrypt(tx, others, "others", log, start, stop),
        messages and encrypt(tx, messages, "messages", log, start, stop),
        chunks and encrypt(tx, chunks, "chunks", log, start, stop),
    )


def delete_segment(tx: Transaction, log: int, start: int) -> None:
    tx.execute("DELETE FROM segments WHERE log = ? AND start = ?", (log, start))
