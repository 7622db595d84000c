"""Making one log's rows in one store equal to those in another. Segments move as they are, undecoded."""

import hashlib
from typing import Any

from ..log.errors import CorruptLog
from ..log.events import EVERYTHING
from ..storage import blobs
from ..storage.commits import insert_segment
from ..storage.database import Transaction
from ..storage.segments import OpenSegment, Segment
from .stretches import COVERING, is_sound

_SMALL_TABLES = {"tags": "tag, touched", "checkpoints": "shelf, format, body", "inbox": "number, key, body"}


class Unsound(CorruptLog):
    """The source is damaged, though not before seq `start`."""

    def __init__(self, cause: str, start: int) -> None:
        super().__init__(cause)
        self.start = start


class Transfer:
    """From log `theirs` in `source` to log `ours` in `dest`. It raises `Unsound` rather than copy damage."""

    def __init__(self, source: Transaction, theirs: int, dest: Transaction, ours: int) -> None:
        self._source, self._theirs, self._dest, self._ours = source, theirs, dest, ours
        self.size = 0

    def same_event(self, seq: int) -> bool:
        return _event(self._source, self._theirs, seq) == _event(self._dest, self._ours, seq)

    def events(self, start: int, stop: int) -> None:
        """The segments, marks and blobs of the log's own events, which are those from `start` up to `stop`."""
        self._segments(start, stop)
        theirs, ours = self._both("SELECT kind, count FROM marks WHERE log = ? AND count <= ?", stop)
        where = "FROM marks WHERE log = ? AND kind = ? AND count = ?"
        for key in ours - theirs:
            self._dest.execute(f"DELETE {where}", (self._ours, *key))
        for key in theirs - ours:
            (mark,) = self._source.execute(f"SELECT kind, count, body {where}", (self._theirs, *key)).fetchall()
            self._insert("marks", "kind, count, body", mark)
        theirs, ours = self._both("SELECT hash, seq FROM blob_refs WHERE log = ? AND seq < ?", stop)
        for digest, seq in sorted(theirs - ours):
            found = self._source.execute("SELECT body FROM blobs WHERE hash = ?", (digest,)).fetchall()
            body = found[0][0] if found else None
            if found and not (isinstance(body, bytes) and hashlib.sha256(body).hexdigest() == digest):
                raise Unsound(f"the blob at seq {seq} does not match its hash", seq)
            blobs.save(self._dest, self._ours, [blobs.BlobUse(seq, digest, body)])
            self.size += len(body or b"")

    def small_tables(self) -> None:
        results = {
            table: self._source.execute(f"SELECT {columns} FROM {table} WHERE log = ?", (self._theirs,))
            for table, columns in _SMALL_TABLES.items()
        }
        for table, result in results.items():
            self._dest.execute(f"DELETE FROM {table} WHERE log = ?", (self._ours,))
            for row in result.fetchall():
                self._insert(table, _SMALL_TABLES[table], row)

    def _segments(self, start: int, stop: int) -> None:
        """A merge replaces several by one, so those that differ are told by their ranges."""
        theirs, ours = self._both("SELECT start, stop FROM segments WHERE log = ? AND start < ?", stop)
        for first, _ in ours - theirs:
            self._dest.execute("DELETE FROM segments WHERE log = ? AND start = ?", (self._ours, first))
        for extent in sorted(theirs):
            if extent[0] != start:
                break
            start = extent[1]
            if extent not in ours:
                segment = Segment._make(self._source.execute(COVERING, (self._theirs, extent[0])).fetchall()[0])
                parts = [part for part in segment[2:] if part is not None]
                if not all(map(is_sound, parts)):
                    raise Unsound(f"seqs {segment.start} to {segment.stop - 1} fail their checksum", segment.start)
                insert_segment(self._dest, self._ours, segment)
                self.size += sum(map(len, parts))
        if start < stop:
            raise Unsound(f"events are missing from seq {start} on", start)

    def _both(self, sql: str, stop: int) -> tuple[set[Any], set[Any]]:
        theirs, ours = self._source.execute(sql, (self._theirs, stop)), self._dest.execute(sql, (self._ours, stop))
        return set(theirs.fetchall()), set(ours.fetchall())

    def _insert(self, table: str, columns: str, row: tuple[Any, ...]) -> None:
        self._dest.execute(f"INSERT INTO {table} (log, {columns}) VALUES (?{', ?' * len(row)})", (self._ours, *row))


def _event(tx: Transaction, log: int, seq: int) -> list[Any]:
    found = tx.execute(COVERING, (log, seq)).fetchall()
    return [event for row in found for event in OpenSegment(Segment._make(row)).events(seq, seq + 1, EVERYTHING)]
