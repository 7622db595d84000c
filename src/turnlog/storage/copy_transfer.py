"""Copying one log's rows from one store to another. Segments move as they are, undecoded.

Either store may be encrypted. Whatever is read is decrypted, and then encrypted for its place in the destination.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..log.errors import CorruptLog, StorageError
from ..log.events import EVERYTHING
from . import approvals, blobs, submissions
from .damaged_reads import is_sound
from .database import Transaction
from .encoding.segments import OpenSegment, Segment
from .encryption.database import decrypt_text, encrypt, encrypt_text
from .encryption.values import decrypt, found_at
from .logs import COLUMNS, IDLE, LogRow, header_at
from .segment_table import delete_segment, holding, insert_segment, query_in
from .store_scans import IN_USE
from .submissions import SubmissionRow

_SMALL_TABLES = {"tags": "tag, touched", "checkpoints": "shelf, format, body", "inbox": "number, key, body"}
_SMALL_VERSION_2_TABLES = {"tag_names": "body"}
_POSITIONS = {"inbox": 1, "marks": 2}
"""How many of a table's first columns, if any, give the place of its `body` within a log."""
_BLOB_REFS = "SELECT hash, seq FROM blob_refs WHERE log = ? AND seq < ?"


class Unsound(CorruptLog):
    """The source is damaged, though not before seq `start`."""

    def __init__(self, cause: str, start: int) -> None:
        super().__init__(cause)
        self.start = start


class Source:
    """A snapshot of the store that is being copied. `name` is its location, for error messages."""

    def __init__(self, snapshot: Transaction, name: str) -> None:
        self._snapshot, self._name = snapshot, name
        self.is_upgraded = False
        """Whether the snapshot has the tables of version 2. Whoever sets this must upgrade the destination."""

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Return the rows of a statement.

        A driver's error is translated here. This runs inside the destination's writes, which would blame their store.
        """
        try:
            return self._snapshot.execute(sql, parameters).fetchall()
        except Exception as error:
            is_bad_page = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT
            kind = CorruptLog if is_bad_page else StorageError
            cause = str(error).partition("\n")[0]
            raise kind(f"the store at {self._name} cannot be read: {cause}") from error

    def count_logs(self) -> int:
        """Return how many logs there are to copy."""
        return int(self.query(f"SELECT count(*) FROM logs WHERE {IN_USE}")[0][0])

    def logs_after(self, log: int, limit: int) -> list[tuple[LogRow, int]]:
        """Return the next logs to copy, oldest first, each with the number of its events that its forks need."""
        sql = (
            f"SELECT {COLUMNS}, (SELECT max(f.base_count) FROM logs f WHERE f.base = logs.log) "
            f"FROM logs WHERE log > ? AND {IN_USE} ORDER BY log LIMIT ?"
        )
        rows = self.query(sql, (log, limit))
        return [(LogRow._make(map(decrypt, LogRow._make(columns))), needed or 0) for *columns, needed in rows]

    def header_if_named(self, log: int, name: bytes) -> bytes | None:
        """Return a log's packed header, or None if the log is gone or no longer has this name."""
        rows = self.query("SELECT name, header, log, base, base_count FROM logs WHERE log = ?", (log,))
        return header_at(*rows[0][1:]) if rows and rows[0][0] == name else None

    def segment(self, log: int, seq: int) -> Segment | None:
        return holding(self._snapshot, self.query, log, seq)

    def blob_refs(self, log: int, stop: int) -> set[tuple[str, int]]:
        return _blob_refs(self._snapshot, self.query(_BLOB_REFS, (log, stop)))

    def blob(self, digest: str) -> bytes | None:
        """Return the bytes of a blob, or None. Raise `CorruptLog` if they do not match the hash."""
        found = self.query("SELECT body FROM blobs WHERE hash = ?", (encrypt_text(self._snapshot, digest),))
        return blobs.checked(found[0][0], digest) if found else None

    def last_fork_point(self, log: int, within: int) -> int:
        """Return the most events that a fork inherits from a log without going past `within`, or 0."""
        sql = "SELECT max(base_count) FROM logs WHERE base = ? AND base_count <= ?"
        return int(self.query(sql, (log, within))[0][0] or 0)


@contextmanager
def undone_on(tx: Transaction, *errors: type[Exception]) -> Iterator[None]:
    """Roll back only what the block wrote if it raises one of `errors`, so that `tx` can carry on."""
    tx.execute("SAVEPOINT one_log")
    try:
        yield
    except errors:
        tx.execute("ROLLBACK TO one_log")
        tx.execute("RELEASE one_log")
        raise
    tx.execute("RELEASE one_log")


class Transfer:
    """A copy from the log `theirs` in `source` to the log `ours` in `dest`.

    It writes only the rows that differ, and raises `Unsound` rather than copy damage. `size` is the bytes of the
    segments and blobs that it has moved.
    """

    def __init__(self, source: Source, theirs: int, dest: Transaction, ours: int) -> None:
        self._source, self._theirs, self._dest, self._ours = source, theirs, dest, ours
        self.size = 0

    def same_event(self, seq: int) -> bool:
        """Return whether the two logs have the same event at `seq`."""
        ours = holding(self._dest, query_in(self._dest), self._ours, seq)
        theirs = self._source.segment(self._theirs, seq)
        return _event(theirs, seq) == _event(ours, seq)

    def session(self, row: LogRow) -> None:
        """Copy a whole session, whose row in the source is `row`. Any stale writer of the copy is locked out."""
        head = encrypt(self._dest, row.head, "head", self._ours, row.count)
        self._dest.execute(
            "UPDATE logs SET count = ?, touched = ?, state = ?, mail = ?, head = ?, owner = NULL, epoch = epoch + 1 "
            "WHERE log = ?",
            (row.count, row.touched, row.state, row.mail, head, self._ours),
        )
        self.events(row.base_count, row.count)
        self._small_tables(_SMALL_TABLES)
        if row.mail and self._source.is_upgraded:
            self._small_tables(_SMALL_VERSION_2_TABLES)
            self._submissions()
        # Only a store of version 2 has decisions. An idle log may have one too, which a rewind could bring back.
        if self._source.is_upgraded and (row.mail or row.state != IDLE):
            approvals.hold(self._dest, self._ours, row.mail)

    def events(self, start: int, stop: int) -> None:
        """Copy the segments, marks and blobs of the log's own events, which are those from `start` up to `stop`."""
        self._segments(start, stop)
        theirs, ours = self._both("SELECT kind, count FROM marks WHERE log = ? AND count <= ?", stop)
        where = "FROM marks WHERE log = ? AND kind = ? AND count = ?"
        for key in ours - theirs:
            self._dest.execute(f"DELETE {where}", (self._ours, *key))
        for key in theirs - ours:
            (mark,) = self._source.query(f"SELECT kind, count, body {where}", (self._theirs, *key))
            self._insert("marks", "kind, count, body", mark)
        ours = _blob_refs(self._dest, self._dest.execute(_BLOB_REFS, (self._ours, stop)).fetchall())
        for digest, seq in sorted(self._source.blob_refs(self._theirs, stop) - ours):
            try:
                body = self._source.blob(digest)
            except CorruptLog:
                raise Unsound(f"the blob at seq {seq} does not match its hash", seq) from None
            blobs.save(self._dest, self._ours, [blobs.BlobUse(seq, digest, body)])
            self.size += len(body or b"")

    def _small_tables(self, tables: dict[str, str]) -> None:
        """Replace the log's rows with the source's, in each of `tables`, which are given with their columns."""
        for table, columns in tables.items():
            self._dest.execute(f"DELETE FROM {table} WHERE log = ?", (self._ours,))
            for row in self._source.query(f"SELECT {columns} FROM {table} WHERE log = ?", (self._theirs,)):
                self._insert(table, columns, row)

    def _submissions(self) -> None:
        """Make the log's submissions those of the source, with the unfinished ones held."""
        sql = f"SELECT {submissions.COLUMNS} FROM submissions WHERE log = ?"
        rows = _submission_rows(self._source.query(sql, (self._theirs,)))
        theirs = {submissions.held_copy(row, self._ours) for row in rows}
        ours = _submission_rows(self._dest.execute(sql, (self._ours,)).fetchall())
        for row in ours - theirs:
            self._dest.execute("DELETE FROM submissions WHERE log = ? AND number = ?", (self._ours, row.number))
        for row in theirs - ours:
            submissions.insert(self._dest, row)

    def _segments(self, start: int, stop: int) -> None:
        """Make the segments equal. A merge replaces several by one, so they are compared by their ranges."""
        theirs, ours = self._both("SELECT start, stop FROM segments WHERE log = ? AND start < ?", stop)
        for first, _ in ours - theirs:
            delete_segment(self._dest, self._ours, first)
        for extent in sorted(theirs):
            if extent[0] != start:
                break
            start = extent[1]
            if extent not in ours:
                segment = self._source.segment(self._theirs, extent[0])
                if segment is None:
                    raise Unsound(f"events are missing from seq {extent[0]} on", extent[0])
                segment = Segment._make(map(decrypt, segment))
                parts = [part for part in segment[2:] if part is not None]
                if not all(map(is_sound, parts)):
                    raise Unsound(f"seqs {segment.start} to {segment.stop - 1} fail their checksum", segment.start)
                insert_segment(self._dest, self._ours, segment)
                self.size += sum(map(len, parts))
        if start < stop:
            raise Unsound(f"events are missing from seq {start} on", start)

    def _both(self, sql: str, stop: int) -> tuple[set[Any], set[Any]]:
        """Run a query for each of the two logs, and return the source's rows and the destination's."""
        theirs = self._source.query(sql, (self._theirs, stop))
        ours = self._dest.execute(sql, (self._ours, stop)).fetchall()
        return set(theirs), set(ours)

    def _insert(self, table: str, columns: str, row: tuple[Any, ...]) -> None:
        """Insert a row that was read from the source. If it has a `body`, that is its last column."""
        if columns.endswith("body"):
            position = row[: _POSITIONS.get(table, 0)]
            body = found_at(row[-1], table, self._theirs, *position)
            values = [*map(decrypt, row[:-1]), encrypt(self._dest, body, table, self._ours, *position)]
        else:
            values = [*map(decrypt, row)]
        self._dest.execute(f"INSERT INTO {table} (log, {columns}) VALUES (?{', ?' * len(row)})", (self._ours, *values))


def _blob_refs(tx: Transaction, rows: list[Any]) -> set[tuple[str, int]]:
    return {(decrypt_text(tx, key), seq) for key, seq in rows}


def _submission_rows(rows: list[Any]) -> set[SubmissionRow]:
    return {SubmissionRow._make(map(decrypt, SubmissionRow._make(row))) for row in rows}


def _event(segment: Segment | None, seq: int) -> list[Any]:
    """Return the event at `seq` in a list, which is empty if the segment lacks it."""
    return [] if segment is None else list(OpenSegment(segment).events(seq, seq + 1, EVERYTHING))
