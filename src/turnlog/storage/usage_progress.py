"""Which logs have events that the token totals lack, and reading those events.

Progress only saves work. Each call has a key, so counting an event again changes nothing.
"""

import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .batched import all_rows, for_rows, for_values
from .database import Database, Transaction, skip_locked
from .encoding.segments import Segment
from .logs import LogRow
from .segment_table import NO_CHUNKS, segment_of
from .store_scans import IN_USE

_SEGMENTS_PER_QUERY = 128
_COLUMNS = ", ".join(f"logs.{column}" for column in LogRow._fields)
_PROGRESS = "SELECT log, version, count FROM usage_progress WHERE log IN ({rows})"


class Due(NamedTuple):
    """A log that has changed since it was counted. Its `row` is None if it is gone.

    `counted` of its events are in the totals. `rewritten` says that those no longer hold, and it starts again.
    """

    log: int
    row: LogRow | None
    counted: int = 0
    rewritten: bool = False
    in_use: bool = True
    """This is false for an import that is under way, whose events are not counted until it has its name."""


def count_due(db: Database) -> int:
    return int(db.query("SELECT count(*) FROM usage_due")[0][0])


def due_after(tx: Transaction, log: int, limit: int) -> list[Due]:
    """Return the next logs that are due, oldest first."""
    found = tx.execute(
        f"SELECT due.log, {IN_USE}, {_COLUMNS} FROM (SELECT log FROM usage_due WHERE log > ? ORDER BY log LIMIT ?) due "
        "LEFT JOIN logs ON logs.log = due.log ORDER BY due.log",
        (log, limit),
    ).fetchall()
    dues = [Due(log, LogRow._make(row) if row[0] else None, in_use=bool(in_use)) for log, in_use, *row in found]
    return with_progress(tx, dues)


def with_progress(tx: Transaction, dues: list[Due]) -> list[Due]:
    """Return `dues`, each with how far its log has been counted."""
    found = all_rows(for_values(tx, _PROGRESS, [due.log for due in dues]))
    progress = {log: (version, count) for log, version, count in found}
    return [_from(due, *progress[due.log]) if due.log in progress else due for due in dues]


def _from(due: Due, version: int, count: int) -> Due:
    row = due.row
    # A deleted log is not read again, because a redaction by 0.1.0 can change its id, and so its calls' keys.
    if row is None or row.name is None or (version == _version(row) and count <= row.count):
        return due._replace(counted=count)
    return due._replace(rewritten=True)


def _version(row: LogRow) -> int:
    """Return a number that changes if a log is rewritten, or if its number passes to another log in a restore."""
    # The header ends in its own checksum, which would make every header's the same.
    return row.rewrites ^ zlib.crc32(row.header[:-4]) if isinstance(row.header, bytes) else 0


def segments_from(tx: Transaction, starts: Mapping[int, int]) -> Iterator[tuple[int, Segment]]:
    """Yield each log's segments, without their chunks, from the one that holds its seq in `starts`."""
    left, after = sorted(starts), -1
    while left:
        # A query names no more logs than it can answer for, because each row is compared with all of them.
        asked = left[:_SEGMENTS_PER_QUERY]
        cases = " ".join(f"WHEN {log:d} THEN {starts[log]:d}" for log in asked)
        found = tx.execute(
            f"SELECT log, start, stop, {NO_CHUNKS} FROM segments WHERE log IN ({', '.join(map(str, asked))}) "
            f"AND (log > ? OR start > ?) AND stop > CASE log {cases} END ORDER BY log, start LIMIT ?",
            (asked[0], after, _SEGMENTS_PER_QUERY),
        ).fetchall()
        for log, *columns in found:
            yield log, segment_of(tx, log, columns, NO_CHUNKS)
        if len(found) < _SEGMENTS_PER_QUERY:
            left, after = left[len(asked) :], -1
        else:
            last, after = found[-1][:2]
            left = left[left.index(last) :]


def still_as_read(tx: Transaction, dues: list[Due]) -> list[Due]:
    """Return those of `dues` whose logs have at most been appended to since they were read."""
    now = _rows(tx, dues)
    return [due for due in dues if _identity(now.get(due.log)) == _identity(due.row)]


def note_counted(tx: Transaction, dues: list[Due]) -> None:
    """Note that the logs have been counted as far as they were read."""
    counted = [(due.log, _version(due.row), due.row.count) for due in dues if due.row is not None and due.in_use]
    sql = "INSERT INTO usage_progress VALUES {rows} ON CONFLICT (log) DO UPDATE SET "
    for_rows(tx, sql + "version = excluded.version, count = excluded.count", counted)


def save(db: Database, tx: Transaction, dues: list[Due]) -> None:
    """Do as `note_counted` does, and take the logs off the list. One that has changed since it was read stays due."""
    note_counted(tx, dues)
    # A writer's trigger runs under its row's lock. Without that lock, its note could be removed before it commits.
    locked = _rows(tx, dues, skip_locked(db))
    done = [
        due.log
        for due in dues
        if due.row is None
        or ((row := locked.get(due.log)) and (_identity(row), row.count) == (_identity(due.row), due.row.count))
    ]
    for_values(tx, "DELETE FROM usage_due WHERE log IN ({rows})", done)
    forget_gone(tx, [due.log for due in dues if due.row is None])


def forget_gone(tx: Transaction, logs: list[int]) -> None:
    """Drop the notes of those of `logs` that no longer have a row."""
    for table in ("usage_due", "usage_progress"):
        gone = f"NOT EXISTS (SELECT 1 FROM logs WHERE logs.log = {table}.log)"
        for_values(tx, f"DELETE FROM {table} WHERE log IN ({{rows}}) AND {gone}", logs)


def _rows(tx: Transaction, dues: list[Due], suffix: str = "") -> dict[int, LogRow]:
    sql = f"SELECT {_COLUMNS} FROM logs WHERE log IN ({{rows}}){suffix}"
    return {row[0]: LogRow._make(row) for row in all_rows(for_values(tx, sql, [due.log for due in dues]))}


def _identity(row: LogRow | None) -> object:
    return row and (row.name, row.header, row.rewrites)
