"""Pruning chunks, which drops the detail of finished streams: where each chunk ended, and when it came.

Every chunk keeps its seq. In each run of chunks, the first one with text takes all of the text. The rest become
empty and get its time, which compresses to next to nothing. The time of a stream's first token stays.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise

from ..log.chunks import Item, Run
from . import logs
from .database import Database
from .encoding.segments import OpenSegment, Segment, rebuild
from .encryption.values import decrypt
from .event_rewrites import forks_by_base
from .logs import LogRow
from .store_scans import own_segments


def unshared_from(family: list[LogRow], picked: Collection[int]) -> Iterator[tuple[LogRow, int]]:
    """Yield each log of a family whose chunks may be pruned, with the first seq that only `picked` sessions can see."""
    forks = forks_by_base(family)
    seen_by_others: dict[int, int] = {}  # How many of each log's events a session that was not picked can see.
    for row in reversed(family):
        is_kept_parent = row.name is None and forks[row.log]
        if row.log in picked or is_kept_parent:
            start = max((min(seen_by_others[fork.log], fork.base_count) for fork in forks[row.log]), default=0)
            yield row, start
        else:
            start = row.count
        seen_by_others[row.log] = start


def thinned(db: Database, row: LogRow, start: int) -> tuple[list[Segment], int]:
    """Return the segments that get smaller when their chunks are pruned from seq `start` on, and the bytes saved."""
    head = logs.unpack_head(row.head)
    stop = row.count if head is None or head.open_state.stream_start is None else head.open_state.stream_start
    # Text must not move across the seq at which a fork parts from its parent.
    forked = db.query("SELECT DISTINCT base_count FROM logs WHERE base = ?", (row.log,))
    cuts = sorted({start, stop, *(count for (count,) in forked)})
    segments, saved = [], 0
    for old, _ in own_segments(db, row, start):
        if old.chunks is not None:
            inside = [cut for cut in cuts if old.start < cut < old.stop]
            items = _joined(OpenSegment(old).items())
            thin: list[Item] = [_thin(item, inside, start, stop) if isinstance(item, Run) else item for item in items]
            if thin == items:
                continue
            chunks = rebuild(thin).chunks or b""
            if (saving := len(decrypt(old.chunks)) - len(chunks)) > 0:
                segments.append(old._replace(chunks=chunks))
                saved += saving
    return segments, saved


def _joined(items: list[Item]) -> list[Item]:
    """Join the runs that a commit cut apart, so that the outcome does not depend on when the commits came."""
    joined: list[Item] = []
    for item in items:
        if isinstance(item, Run) and joined and isinstance(last := joined[-1], Run) and last.key == item.key:
            last.times += item.times
            last.deltas += item.deltas
        else:
            joined.append(item)
    return joined


def _thin(run: Run, cuts: list[int], start: int, stop: int) -> Run:
    """Return the run with the chunks from seq `start` up to `stop` pruned. No text moves across a seq in `cuts`."""
    times, deltas = run.times.copy(), run.deltas.copy()
    inside = [cut - run.seq for cut in cuts if 0 < cut - run.seq < len(deltas)]
    for low, high in pairwise([0, *inside, len(deltas)]):
        if start <= run.seq + low < stop:
            first = next((n for n in range(low, high) if deltas[n]), low)
            deltas[first:high] = ["".join(deltas[first:high])] + [""] * (high - first - 1)
            times[first:high] = [times[first]] * (high - first)
    return Run(run.seq, run.key, times, deltas)
