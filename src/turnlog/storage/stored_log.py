"""`StoredLog`, which reads one session's stored events, across the ancestors that hold a fork's first events.

Events are asked for by seq and never by segment, so a merge between two queries changes nothing. No transaction
stays open between queries. A restore may give the log's number to another session meanwhile, so whatever is read by
number is used only if the log is still there.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from ..log.errors import CorruptLog, SessionNotFound, TurnlogError
from ..log.event_types import CHUNK
from ..log.events import Event, Selection
from ..log.header import SessionHeader
from ..log.history import Entry
from ..log.open_state import OpenState
from . import blobs, checkpoints, logs, marks
from .database import Database
from .encoding.messages import decode_entries
from .encoding.segments import MESSAGE_PART, OpenSegment, Segment
from .logs import STILL_THERE, LogRow
from .read_ahead import ReadAhead
from .segment_table import ALL_PARTS, NO_CHUNKS, ONLY_MESSAGES, ONLY_OTHERS, START_OF_HOLDER, segment_of

_NEWEST_FIRST = (
    f"SELECT start, stop, {ONLY_MESSAGES} FROM segments WHERE {STILL_THERE} AND log = ? AND start < ? "
    "ORDER BY start DESC LIMIT ?"
)
_ANCESTOR = f"SELECT {logs.COLUMNS} FROM logs WHERE {STILL_THERE} AND log = ?"
_BATCH = 32
_WORTH_KEEPING = 128 * 1024
"""A segment of fewer stored bytes than this stays decoded in memory after a read."""


class SavedRows(NamedTuple):
    """Projection states that were saved for a log, with that log's header."""

    header: SessionHeader
    rows: checkpoints.Rows


def incarnation_of(log: int, rewrites: int, header: bytes, generation: str) -> str:
    """Return a log's incarnation: a text that stays the same for as long as the log is only appended to."""
    return f"{log}.{rewrites}.{hashlib.blake2b(header + generation.encode(), digest_size=12).hexdigest()}"


class StoredLog:
    """A reader of one log. Callers say how much of the log they mean, because a live one grows past `row.count`."""

    def __init__(self, db: Database, row: LogRow, header: SessionHeader | None = None, generation: str = "") -> None:
        self.db, self.row, self.generation = db, row, generation
        self.parent: StoredLog | None = None
        """The log that a fork is read through until the fork has been saved."""
        self.read_ahead: ReadAhead | None = None
        """What was read along with `row`, for the log's owner."""
        self.header = header or self._header_of(row)
        self._ancestors: dict[int, LogRow] = {}
        self._recent: tuple[OpenSegment, int] | None = None

    @classmethod
    def find(cls, db: Database, id: str) -> "StoredLog":
        row, generation = logs.find_with_generation(db, id)
        return cls(db, row, generation=generation)

    @property
    def incarnation(self) -> str:
        return incarnation_of(self.row.log, self.row.rewrites, self.row.header, self.generation)

    def lineage(self, count: int) -> Iterator[tuple[LogRow, int]]:
        """Yield this log and then each ancestor, with how many of its events are among this log's first `count`."""
        row = self.row
        yield row, count
        while row.base is not None:
            count = min(count, row.base_count)
            base = self._ancestors.get(row.base) or next(map(LogRow._make, self._query(_ANCESTOR, row.base)), None)
            if base is None or base.log >= row.log > 0:
                raise self._missing(0, count)
            row = self._ancestors[base.log] = base
            yield row, count

    def events(self, start: int, stop: int, selection: Selection, *, preload: bool = False) -> Iterator[Event[Any]]:
        """Return the selected events from seq `start` up to `stop`. With `preload`, every query runs now."""
        recent = self._recent
        if start >= stop:
            return iter(())
        if recent and recent[0].segment.start <= start and stop <= recent[1]:
            return recent[0].events(start, stop, selection)
        parts = _parts_for(selection)
        segments = self.segments(start, stop, parts)
        return self._decode(list(segments) if preload else segments, start, selection, parts)

    def entries(self, start: int, stop: int) -> Iterator[list[Entry]]:
        """Yield the history entries from seq `start` up to `stop`, one segment's worth at a time."""
        for segment, until in self.segments(start, stop, ONLY_MESSAGES):
            entries = self._entries(segment)
            whole = start <= segment.start and segment.stop <= until
            yield entries if whole else [entry for entry in entries if start <= entry.seq < until]

    def entries_around(self, seqs: list[int], count: int) -> Iterator[Entry]:
        """Yield the history entries of each segment that holds one of `seqs`, which are all below `count`."""
        extents, done = iter(self._extents(min(seqs, default=count), count)), 0
        row, shared = self.row, 0
        for seq in sorted(seqs):
            while seq >= shared:
                row, shared = next(extents)
            if seq >= done:
                for segment in self._own_segments(row, seq, seq + 1, ONLY_MESSAGES):
                    done = min(segment.stop, shared)
                    yield from (entry for entry in self._entries(segment) if entry.seq < done)

    def entries_before(self, stop: int) -> Iterator[Entry]:
        """Yield the history entries before seq `stop`, newest first."""
        limit = 2
        for row, _ in self.lineage(stop):
            while stop > row.base_count:
                found = [segment_of(row.log, each) for each in self._query(_NEWEST_FIRST, row.log, stop, limit)]
                if not found:
                    raise self._missing(row.base_count, stop)
                for segment in found:
                    if segment.stop < stop:
                        raise self._missing(segment.stop, stop)
                    yield from (entry for entry in reversed(self._entries(segment)) if entry.seq < stop)
                    stop = segment.start
                limit = min(limit * 4, _BATCH)
            if stop <= 0:
                return

    def segments(self, start: int, stop: int, parts: str = ALL_PARTS) -> Iterator[tuple[Segment, int]]:
        """Yield the segments that cover a range, each with the seq at which its share of the range ends.

        An ancestor's segment can run on past the fork, with events that are not this log's.
        """
        for row, shared in self._extents(start, stop):
            for segment in self._own_segments(row, max(start, row.base_count), shared, parts):
                yield segment, min(segment.stop, shared)

    def open_state_before(self, count: int) -> tuple[int, OpenState]:
        """Return the last open state that is stored within the first `count` events, as (events covered, state)."""
        for row, shared in self.lineage(count):
            if row.count == shared and (head := logs.unpack_head(row.head)) is not None:
                return shared, head.open_state
            if shared > row.base_count and (mark := marks.latest_state(self.db, row.log, shared)):
                self._confirm()
                return mark[0], mark[1].open_state
        return 0, OpenState()

    def history_before(self, count: int) -> tuple[int, list[int]]:
        """Return the last history mark within the first `count` events, as (events covered, message seqs)."""
        for row, shared in self.lineage(count):
            if row is self.row and self.read_ahead is not None and not self.read_ahead.has_history_mark:
                continue
            if shared > row.base_count and (mark := marks.latest_history(self.db, row.log, shared)):
                self._confirm()
                return mark
        return 0, []

    def saved_rows(self, count: int) -> Iterator[SavedRows]:
        """Yield the projection states that were saved within the first `count` events, latest first."""
        for row, shared in self.lineage(count):
            if not row.log or not shared:
                continue
            header = self.header if row is self.row else self._header_of(row)
            if row is self.row and shared == row.count and (ahead := self.read_ahead) is not None:
                rows = checkpoints.newest_rows(row.log, ahead.shelves)
            else:
                rows = checkpoints.load_for(self.db, row.log, self._anchor)
            yield SavedRows(header, {k: r for k, r in rows.items() if r.seq < shared})
            if mark := marks.latest_state(self.db, row.log, shared):
                self._confirm()
                yield SavedRows(header, mark[1].rows)

    def blob(self, digest: str, count: int) -> bytes | None:
        """Return the bytes of a blob, or None unless one of the first `count` events names it."""
        found = (blobs.load(self.db, digest, row.log, shared) for row, shared in self.lineage(count))
        body = next((body for body in found if body is not None), None)
        if body is not None:
            self._confirm()
        return body

    @property
    def _anchor(self) -> LogRow:
        """The row that shows that no restore has reused this log's number, or that of any ancestor."""
        return self.row if self.parent is None else self.parent.row

    def _query(self, sql: str, *values: object) -> list[Any]:
        """Run a statement whose first condition is `STILL_THERE`."""
        return self.db.query(sql, (self._anchor.log, self._anchor.header, *values))

    def _confirm(self) -> None:
        """Raise `SessionNotFound` if the log is gone, since what was just read by number may be another's."""
        if not self._query(f"SELECT 1 WHERE {STILL_THERE}"):
            raise self._gone()

    def _extents(self, start: int, stop: int) -> list[tuple[LogRow, int]]:
        """Return the logs that hold a range, oldest first, each with the seq at which its share ends."""
        extents = []
        for row, shared in self.lineage(stop) if start < stop else ():
            if shared > row.base_count:
                extents.append((row, shared))
            if row.base_count <= start:
                break
        return extents[::-1]

    def _own_segments(self, row: LogRow, start: int, stop: int, parts: str) -> Iterator[Segment]:
        """Yield the segments that cover a range of the events stored under `row`. Raise at a gap."""
        ahead = self.read_ahead if row is self.row and parts != ALL_PARTS else None
        if ahead is not None and (covering := ahead.covering(start, stop)) is not None:
            yield from covering
            return
        sql = (
            f"SELECT start, stop, {parts} FROM segments WHERE {STILL_THERE} AND log = ? AND start < ? AND start >= "
            f"{START_OF_HOLDER} ORDER BY start LIMIT ?"
        )
        while start < stop:
            rows = self._query(sql, row.log, stop, row.log, start, _BATCH)
            if not rows:
                raise self._missing(start, stop)
            for segment in [segment_of(row.log, each) for each in rows]:
                if not segment.start <= start < segment.stop:
                    raise self._missing(start, segment.start if segment.start > start else stop)
                start = segment.stop
                yield segment

    def _decode(
        self, segments: Iterable[tuple[Segment, int]], start: int, selection: Selection, parts: str
    ) -> Iterator[Event[Any]]:
        """Yield the selected events of `segments`, and remember the last small one for the next read."""
        for segment, until in segments:
            recent = self._recent
            with self._decoding(segment):
                opened = recent[0] if recent and recent[0].segment == segment else OpenSegment(segment)
                if parts == ALL_PARTS:
                    opened.check_whole()
                    small = sum(len(part or b"") for part in segment[2:]) < _WORTH_KEEPING
                    ours = segment.stop if segment.start >= self.row.base_count else until
                    self._recent = (opened, ours) if small else None
                events = opened.events(start, until, selection)
            start = until
            yield from events

    def _entries(self, segment: Segment) -> list[Entry]:
        with self._decoding(segment):
            return decode_entries(segment.messages)

    @contextmanager
    def _decoding(self, segment: Segment) -> Iterator[None]:
        try:
            yield
        except (CorruptLog, msgspec.MsgspecError) as error:
            raise self._damaged(segment.start, segment.stop, str(error)) from None

    def _missing(self, start: int, stop: int) -> TurnlogError:
        """Return the error for events that are not there: the session is either gone or damaged."""
        row = logs.get(self.db, self.row.log)
        if row is None or row.name is None or not row.is_same_log(self.row) or row.count < min(stop, self.row.count):
            return self._gone()
        return self._damaged(start, stop, "events are missing")

    def _gone(self) -> SessionNotFound:
        return SessionNotFound(f"session {self.header.id!r} was deleted or replaced while it was being read.")

    def _damaged(self, start: int, stop: int, cause: str) -> CorruptLog:
        return CorruptLog(
            f"session {self.header.id!r} is damaged in seqs {start} to {stop - 1}: {cause}. "
            "`turnlog salvage` copies what is readable into a new session."
        )

    def _header_of(self, row: LogRow) -> SessionHeader:
        try:
            header = logs.unpack_header(row.header)
            if row.name not in (None, header.id.encode()):
                raise CorruptLog("it is another session's")
            return header
        except CorruptLog:
            name = (self.row.name or b"").decode(errors="replace")
            raise CorruptLog(
                f"the header of session {name!r}, or of a session it was forked from, is damaged."
            ) from None


def _parts_for(selection: Selection) -> str:
    """Return the parts of a segment that hold the selected types of event."""
    if selection.includes(CHUNK):
        return ALL_PARTS
    assert selection.types is not None
    if selection.types <= MESSAGE_PART:
        return ONLY_MESSAGES
    return NO_CHUNKS if selection.types & MESSAGE_PART else ONLY_OTHERS
