"""`StoredLog`, which reads one session's stored events, across the ancestors that hold a fork's first events.

Events are asked for by seq and never by segment, so a merge between two queries changes nothing. No transaction
stays open between queries. A restore may give the log's number to another session meanwhile, so whatever is read by
number is used only if the log is still there.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from ..log.errors import CorruptLog, SessionNotFound, TurnlogError
from ..log.event_types import CHUNK
from ..log.events import Event, Selection
from ..log.header import SessionHeader
from ..log.history import Entry
from ..log.open_state import OpenState
from . import blobs, checkpoints, logs, marks
from .batched import answers
from .database import Database
from .encoding.messages import decode_entries
from .encoding.segments import MESSAGE_PART, OpenSegment, Segment
from .encryption.database import encrypt_text, is_encrypted
from .logs import STILL_THERE, LogRow
from .read_ahead import ReadAhead
from .segment_table import ALL_PARTS, NO_CHUNKS, ONLY_MESSAGES, ONLY_OTHERS, START_OF_HOLDER, segment_of

_NEWEST_FIRST = (
    f"SELECT start, stop, {ONLY_MESSAGES} FROM segments WHERE {STILL_THERE} AND log = ? AND start < ? "
    "ORDER BY start DESC LIMIT ?"
)
_IN_RANGE = f"log = ? AND start < ? AND start >= {START_OF_HOLDER}"
_SIZE = "coalesce(length(others), 0) + coalesce(length(messages), 0) + coalesce(length(chunks), 0)"
_MOST_SMALL, _SMALL_SIZE = 300, 128 * 1024
_SMALL_RANGE = f"""
SELECT start, stop, {{parts}} FROM segments WHERE {STILL_THERE} AND {_IN_RANGE} AND {_SMALL_SIZE} > (
    SELECT sum(size) FROM (SELECT {_SIZE} AS size FROM segments WHERE {_IN_RANGE} ORDER BY start LIMIT {_MOST_SMALL}) s)
ORDER BY start LIMIT {_MOST_SMALL}"""
"""The SQL for the segments of a range, or for none if they are too large to hold along with many other ranges."""
_ANCESTORS = f"""
WITH RECURSIVE ancestors (member, depth) AS (
    SELECT CAST(? AS BIGINT), 1
    UNION ALL SELECT base, depth + 1 FROM ancestors JOIN logs ON log = member WHERE base < log AND depth < ?)
SELECT {logs.COLUMNS} FROM logs WHERE log IN (SELECT member FROM ancestors) AND {STILL_THERE}"""
_SHELVES = f"SELECT body, format FROM checkpoints WHERE {STILL_THERE} AND log = ?"
_BLOB = (
    "SELECT b.body FROM blob_refs r JOIN blobs b ON b.hash = r.hash "
    f"WHERE {STILL_THERE} AND r.log = ? AND r.hash = ? AND r.seq < ?"
)
_BLOBS_NAMED = f"SELECT hash FROM blob_refs WHERE {STILL_THERE} AND log = ? AND seq < ?"
_NEAREST = 2
"""Most questions need no more ancestors than this, so only those beyond them are read in batches."""
_BATCH = 32
_WORTH_KEEPING = 128 * 1024
"""A segment of fewer stored bytes than this stays decoded in memory after a read."""

T = TypeVar("T")
Extent: TypeAlias = tuple[LogRow, int]
"""A log, with the seq at which its share of another's events ends."""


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
        self.went_far_back = False
        """Whether some read has had to look beyond the log's parent."""
        self._ancestors: dict[int, LogRow] = {}
        self._confirmed: set[int] = set()
        self._inherited_blobs: dict[str, Extent] | None = None
        self._recent: tuple[OpenSegment, int] | None = None

    @classmethod
    def find(cls, db: Database, id: str) -> "StoredLog":
        row, generation = logs.find_with_generation(db, id)
        return cls(db, row, generation=generation)

    @property
    def incarnation(self) -> str:
        return incarnation_of(self.row.log, self.row.rewrites, self.row.header, self.generation)

    def lineage(self, count: int) -> Iterator[Extent]:
        """Yield this log and then each ancestor, with how many of its events are among this log's first `count`."""
        row = self.row
        yield row, count
        while row.base is not None:
            count = min(count, row.base_count)
            if row.base not in self._ancestors:
                depth = 64 * len(self._ancestors) or _NEAREST
                found = self.db.query(_ANCESTORS, (row.base, depth, self._anchor.log, self._anchor.header))
                self._ancestors |= {each[0]: LogRow._make(each) for each in found}
            base = self._ancestors.get(row.base)
            if base is None or base.log >= row.log > 0:
                raise self._missing(0, count)
            inherits = base.base is not None or base.base_count
            if inherits and is_encrypted(self.db) and base.log not in self._confirmed:
                self._header_of(base)  # Only its header proves that an ancestor's own pointer was not changed.
                self._confirmed.add(base.log)
            self.went_far_back |= row is not self.row
            row = base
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
        first = min(seqs, default=count)
        extents, done = self._with_segments(self._extents(first, count), first, ONLY_MESSAGES), 0
        row, shared, at_hand = self.row, 0, list[Segment]()
        for seq in sorted(seqs):
            while seq >= shared:
                (row, shared), at_hand = next(extents)
            if seq >= done:
                holder = [segment for segment in at_hand if segment.start <= seq < segment.stop]
                for segment in self._own_segments(row, seq, seq + 1, ONLY_MESSAGES, holder):
                    done = min(segment.stop, shared)
                    yield from (entry for entry in self._entries(segment) if entry.seq < done)

    def entries_before(self, stop: int) -> Iterator[Entry]:
        """Yield the history entries before seq `stop`, newest first."""
        limit = 2
        extents = ((row, shared) for row, shared in self.lineage(stop) if shared > row.base_count)
        for (row, _), at_hand in self._with_segments(extents, 0, ONLY_MESSAGES) if stop > 0 else ():
            found = at_hand[::-1] if at_hand and at_hand[-1].stop >= stop else []
            while stop > row.base_count:
                found = found or self._segments_of(row, ONLY_MESSAGES, _NEWEST_FIRST, stop, limit)
                if not found:
                    raise self._missing(row.base_count, stop)
                for segment in found:
                    if segment.stop < stop:
                        raise self._missing(segment.stop, stop)
                    yield from (entry for entry in reversed(self._entries(segment)) if entry.seq < stop)
                    stop = segment.start
                found, limit = [], min(limit * 4, _BATCH)
            if stop <= 0:
                return

    def segments(self, start: int, stop: int, parts: str = ALL_PARTS) -> Iterator[tuple[Segment, int]]:
        """Yield the segments that cover a range, each with the seq at which its share of the range ends.

        An ancestor's segment can run on past the fork, with events that are not this log's.
        """
        for (row, shared), at_hand in self._with_segments(self._extents(start, stop), start, parts):
            for segment in self._own_segments(row, max(start, row.base_count), shared, parts, at_hand):
                yield segment, min(segment.stop, shared)

    def open_state_before(self, count: int) -> tuple[int, OpenState]:
        """Return the last open state that is stored within the first `count` events, as (events covered, state)."""
        found = self._marks(marks.STATE, self.lineage(count))
        for row, shared in self.lineage(count):
            if row.count == shared and (head := logs.unpack_head(row.head)) is not None:
                return shared, head.open_state
            if mark := next(found):
                return mark[0], marks.decode_state(mark[1]).open_state
        return 0, OpenState()

    def history_before(self, count: int) -> tuple[int, list[int]]:
        """Return the last history mark within the first `count` events, as (events covered, message seqs)."""
        has_none = self.read_ahead is not None and not self.read_ahead.has_history_mark
        for mark in self._marks(marks.HISTORY, islice(self.lineage(count), has_none, None), alone=0):
            if mark:
                return mark[0], marks.decode_history(mark[1])
        return 0, []

    def saved_rows(self, count: int) -> Iterator[SavedRows]:
        """Yield the projection states that were saved within the first `count` events, latest first."""

        def extents() -> Iterator[Extent]:
            return ((row, shared) for row, shared in self.lineage(count) if row.log and shared)

        ahead = self.read_ahead if count == self.row.count else None
        unread = ((row, (row.log,)) for row, _ in extents() if row is not self.row or ahead is None)
        shelves, found = self._answers(_SHELVES, unread, 1 + _NEAREST), self._marks(marks.STATE, extents())
        for row, shared in extents():
            header = self.header if row is self.row else self._header_of(row)
            rows = checkpoints.newest_rows(row.log, ahead.shelves if ahead and row is self.row else next(shelves)[1])
            yield SavedRows(header, {k: r for k, r in rows.items() if r.seq < shared})
            if mark := next(found):
                yield SavedRows(header, marks.decode_state(mark[1]).rows)

    def blob(self, digest: str, count: int) -> bytes | None:
        """Return the bytes of a blob, or None unless one of the first `count` events names it."""
        for _, body in self._bodies([digest], count):
            return blobs.checked(body, digest)
        if not self.db.query(f"SELECT 1 WHERE {STILL_THERE}", (self._anchor.log, self._anchor.header)):
            raise self._gone()
        return None

    def blobs(self, digests: list[str], count: int) -> dict[str, bytes]:
        """Do as `blob` does for several blobs at once. Any that is missing or damaged is left out."""
        found = {}
        for digest, body in self._bodies(digests, count):
            with suppress(CorruptLog):
                found[digest] = blobs.checked(body, digest)
        return found

    def _bodies(self, digests: list[str], count: int) -> Iterator[tuple[str, bytes]]:
        """Yield the hash and the stored body of each of the blobs that one of the first `count` events names."""
        keys = {digest: encrypt_text(self.db, digest) for digest in digests}
        own = [(digest, (self.row.log, key, count)) for digest, key in keys.items()]
        for digest, rows in self._answers(_BLOB, own):
            if rows:
                del keys[digest]
                yield digest, rows[0][0]
        if keys and self.row.base is not None:
            where = {digest: self._holder_of(key) for digest, key in keys.items()}
            asked = [(digest, (at[0].log, keys[digest], min(at[1], count))) for digest, at in where.items() if at]
            yield from ((digest, rows[0][0]) for digest, rows in self._answers(_BLOB, asked) if rows)

    def _holder_of(self, key: str) -> Extent | None:
        """Return the oldest ancestor whose events name a blob. Its ancestors are asked once, for all of their blobs."""
        if self._inherited_blobs is None:
            ancestors = islice(self.lineage(self.row.base_count), 1, None)
            found = self._answers(_BLOBS_NAMED, (((row, shared), (row.log, shared)) for row, shared in ancestors))
            self._inherited_blobs = {key: extent for extent, rows in found for (key,) in rows}
        return self._inherited_blobs.get(key)

    def _marks(
        self, kind: str, extents: Iterable[Extent], alone: int = 1 + _NEAREST
    ) -> Iterator[tuple[int, bytes] | None]:
        """Yield the count and the body of each extent's last mark, or None if it has none."""
        asked = ((row, (row.log, kind, shared)) for row, shared in extents)
        return (marks.sound(row.log, kind, rows) for row, rows in self._answers(marks.LATEST, asked, alone))

    def _with_segments(
        self, extents: Iterable[Extent], start: int, parts: str
    ) -> Iterator[tuple[Extent, list[Segment]]]:
        """Yield each extent with its first segments from seq `start` on, if those came cheaply along with others'."""
        extents = iter(extents)
        for extent in islice(extents, _NEAREST):
            yield extent, []
        asked = (((row, shared), (row.log, shared, row.log, max(start, row.base_count)) * 2) for row, shared in extents)
        for extent, rows in self._answers(_SMALL_RANGE.format(parts=parts), asked):
            yield extent, [segment_of(self.db, extent[0].log, each, parts) for each in rows]

    @property
    def _anchor(self) -> LogRow:
        """The row that shows that no restore has reused this log's number, or that of any ancestor."""
        return self.row if self.parent is None else self.parent.row

    def _segments_of(self, row: LogRow, parts: str, sql: str, *values: object) -> list[Segment]:
        """Run a query for segments, whose first conditions are `STILL_THERE` and the log's number."""
        found = self.db.query(sql, (self._anchor.log, self._anchor.header, row.log, *values))
        return [segment_of(self.db, row.log, each, parts) for each in found]

    def _answers(
        self, sql: str, asked: Iterable[tuple[T, tuple[Any, ...]]], alone: int = 0
    ) -> Iterator[tuple[T, list[Any]]]:
        """Do as `batched.answers` does, for a statement whose first condition is `STILL_THERE`."""
        anchor = self._anchor.log, self._anchor.header
        return answers(self.db, sql, ((thing, (*anchor, *values)) for thing, values in asked), alone=alone)

    def _extents(self, start: int, stop: int) -> list[Extent]:
        """Return the logs that hold a range, oldest first, each with the seq at which its share ends."""
        extents = []
        for row, shared in self.lineage(stop) if start < stop else ():
            if shared > row.base_count:
                extents.append((row, shared))
            if row.base_count <= start:
                break
        return extents[::-1]

    def _own_segments(
        self, row: LogRow, start: int, stop: int, parts: str, at_hand: list[Segment]
    ) -> Iterator[Segment]:
        """Yield the segments that cover a range of the events stored under `row`. Raise at a gap.

        `at_hand` are the first of them, if any have been read already.
        """
        ahead = self.read_ahead if row is self.row and parts != ALL_PARTS else None
        if ahead is not None and (covering := ahead.covering(start, stop)) is not None:
            yield from covering
            return
        sql = f"SELECT start, stop, {parts} FROM segments WHERE {STILL_THERE} AND {_IN_RANGE} ORDER BY start LIMIT ?"
        while start < stop:
            found, at_hand = at_hand or self._segments_of(row, parts, sql, stop, row.log, start, _BATCH), []
            if not found:
                raise self._missing(start, stop)
            for segment in found:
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
