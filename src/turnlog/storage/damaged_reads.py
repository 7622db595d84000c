"""Reading a log past damage, for `verify` and `salvage`. An ordinary read stops at the first damage."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ..log.chunks import Item
from ..log.errors import CorruptLog
from . import session_tags
from .database import Database
from .encoding.codec import unpack
from .encoding.segments import OpenSegment, Segment
from .logs import LogRow
from .segment_table import holding

_UNREADABLE = (CorruptLog, msgspec.MsgspecError, LookupError, TypeError)
_RELATED = 8
"""One other session with a hash is enough to tell its text, unless that one is damaged too."""


class Stretch(NamedTuple):
    """The events from seq `start` up to `stop`.

    If `damage` says what is wrong with them, `items` holds only those that survive. A run of chunks in `items` may
    reach outside the range.
    """

    start: int
    stop: int
    items: list[Item]
    damage: str | None = None


def stretches(db: Database, log: int, start: int, stop: int) -> Iterator[Stretch]:
    """Yield stretches that cover the range exactly.

    Each segment has its own query, so a bad page of the database costs only the segment on it.
    """
    while start < stop:
        segment, damage = None, "events are missing"
        try:
            segment = holding(db, db.query, log, start)
        except CorruptLog:
            damage = "the database cannot read the page that holds them"
        if segment is not None and type(segment.stop) is int and segment.stop > start:
            stretch = _open(segment, start, min(segment.stop, stop))
        else:
            ((following,),) = db.query("SELECT min(start) FROM segments WHERE log = ? AND start > ?", (log, start))
            stretch = Stretch(start, min(following, stop) if type(following) is int else stop, [], damage)
        yield stretch
        start = stretch.stop


def _open(segment: Segment, start: int, stop: int) -> Stretch:
    """Decode as much of a segment's range as can be read."""
    try:
        opened = OpenSegment(segment)
        opened.check_whole()
        return Stretch(start, stop, opened.items(start, stop))
    except _UNREADABLE as error:
        damage = str(error) if isinstance(error, CorruptLog) else "events are missing"
    sound = Segment(segment.start, segment.stop, *(part if is_sound(part) else None for part in segment[2:]))
    # Chunks may keep their text in a message, and be lost with it.
    for attempt in (sound, sound._replace(chunks=None)):
        with suppress(*_UNREADABLE):
            return Stretch(start, stop, OpenSegment(attempt).items(start, stop), damage)
    return Stretch(start, stop, [], damage)


def header_hashes(db: Database, log: int) -> set[bytes]:
    """Return the hashes that the index has of a log's labels, folder and parent."""
    with db.reading() as tx:
        hashes = {tag for (tag,) in tx.execute("SELECT tag FROM tags WHERE log = ?", (log,)).fetchall()}
        return hashes.difference(map(session_tags.hash_of, session_tags.load(db, tx, log)))


def related_headers(db: Database, row: LogRow, hashes: set[bytes]) -> list[bytes]:
    """Return the stored headers of a fork's base, and of the oldest few sessions that have each of `hashes`."""
    sql = f"SELECT header FROM logs WHERE log IN (SELECT log FROM tags WHERE tag = ? ORDER BY log LIMIT {_RELATED})"
    found = db.query("SELECT header FROM logs WHERE log = ?", (row.base or 0,))
    for tag in hashes:
        found += db.query(sql, (tag,))
    return [header for (header,) in found]


def is_sound(stored: object) -> bool:
    """Return whether a stored value passes its checksum."""
    try:
        unpack(stored)
    except CorruptLog:
        return False
    return True
