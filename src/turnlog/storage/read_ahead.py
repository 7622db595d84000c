"""What a new owner is about to need of its log, read in the transaction that takes the log.

That saves a transaction for each read on SQLite, and a round trip on PostgreSQL. Whatever is not here is read as usual.
"""

from itertools import pairwise
from typing import NamedTuple

from .database import Result, Transaction
from .encoding.segments import Segment
from .segment_table import NO_CHUNKS

_MOST_SEGMENTS, _MOST_BYTES = 64, 256 * 1024

_NEWEST_SEGMENTS = f"""
SELECT start, stop, {NO_CHUNKS} FROM (
    SELECT *, sum(coalesce(length(others), 0) + coalesce(length(messages), 0)) OVER (ORDER BY start DESC) AS total
    FROM (
        SELECT start, stop, others, messages FROM segments
        WHERE log = (SELECT log FROM logs WHERE name = ? AND epoch = ? AND count > ?)
        ORDER BY start DESC LIMIT {_MOST_SEGMENTS}
    ) newest WHERE stop > ?
) summed WHERE total <= {_MOST_BYTES} ORDER BY start
"""


class ReadAhead(NamedTuple):
    """The rows of one log as they were when it was taken."""

    shelves: list[tuple[bytes, int]]
    """The body and the format of each of its shelves of checkpoints."""
    has_history_mark: bool
    segments: list[Segment]
    """Its last few segments, without their chunks."""

    def extend(self, segments: list[Segment], count: int) -> None:
        """Add the first segment that was committed after the log was taken with `count` events.

        A turn commits one before its first request, which reads the history.
        """
        if self.segments and segments and self.segments[-1].stop == segments[0].start == count:
            self.segments.extend(segments[:1])

    def covering(self, start: int, stop: int) -> list[Segment] | None:
        """Return the segments that hold the events from seq `start` up to `stop`, or None unless all are here."""
        found = [segment for segment in self.segments if segment.stop > start and segment.start < stop]
        if not found or found[0].start > start or found[-1].stop < stop:
            return None
        has_gap = any(one.stop != other.start for one, other in pairwise(found))
        return None if has_gap else found


def ask_segments(tx: Transaction, name: bytes, epoch: int, start: int) -> Result:
    """Send the query for the segments from seq `start` on of the log that has `name` and `epoch`.

    Of a long log only the newest come back, so that opening it costs no more if its history is never read.
    """
    return tx.execute(_NEWEST_SEGMENTS, (name, epoch, start, start))
