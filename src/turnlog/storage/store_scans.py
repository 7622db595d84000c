"""Walking and counting a store's logs and their segments, for jobs that must see each stored event once."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from .database import Database
from .encoding.segments import Segment
from .logs import COLUMNS, LogRow
from .segment_table import ALL_PARTS, START_OF_HOLDER, segment_of
from .tag_filters import has_tags, rank

Progress: TypeAlias = Callable[[int, int], object]
"""A function that is called with how much of a job is done, and how much there is in all."""

IN_USE = "(logs.name IS NOT NULL OR EXISTS (SELECT 1 FROM logs f WHERE f.base = logs.log))"
"""This condition holds for a session and for a deleted one that is kept for its forks, but not for a running import."""
_BATCH = 32
_ROWS_PER_PAGE = 500
_FEW_SESSIONS = 5000
"""A tag's index is read again for every page, so with more sessions than this it is quicker to walk the table."""


def own_segments(db: Database, row: LogRow, start: int = 0, parts: str = ALL_PARTS) -> Iterator[tuple[Segment, int]]:
    """Yield the segments that are stored under a log, from seq `start` up to `row.count`.

    Each comes with its first seq that has not been yielded yet, because a merge between two queries can make two
    segments overlap.
    """
    start = max(start, row.base_count)
    while start < row.count:
        found = db.query(
            f"SELECT start, stop, {parts} FROM segments WHERE log = ? AND stop > ? AND start < ? AND start >= "
            f"coalesce({START_OF_HOLDER}, 0) ORDER BY start LIMIT ?",
            (row.log, start, row.count, row.log, start, _BATCH),
        )
        if not found:
            return
        for segment in [segment_of(db, row.log, each, parts) for each in found]:
            yield segment, start
            start = segment.stop


def count_sessions(db: Database) -> int:
    return int(db.query("SELECT count(*) FROM logs WHERE name IS NOT NULL")[0][0])


def all_sessions(db: Database) -> Iterator[LogRow]:
    """Yield every session's row, oldest first."""
    return _rows_where(db, "name IS NOT NULL")


def matching_sessions(db: Database, tags: list[bytes], touched_by: int, among: Iterable[int] | None) -> list[LogRow]:
    """Return the sessions that have all of `tags` and were last touched at or before `touched_by`, oldest first.

    Unless `among` is None, only the logs with those numbers are considered.
    """
    condition = "name IS NOT NULL AND touched + 0 <= ?"
    if among is None:
        ranked = rank(db.query, tags, _FEW_SESSIONS)
        return list(_rows_where(db, f"{condition} AND {ranked.condition('logs.log')}", touched_by, *ranked.tags))
    sql = f"SELECT {COLUMNS} FROM logs WHERE log = ? AND {condition} AND {has_tags(tags, 'logs.log')}"
    return [LogRow._make(row) for log in sorted(among) for row in db.query(sql, (log, touched_by, *tags))]


class SessionScan:
    """The sessions that have all of `tags` and were last touched from `first` through `last`, oldest first.

    `total` counts them as the scan is made. Sessions that are created after that are not part of it.
    """

    def __init__(self, db: Database, tags: list[bytes], first: int, last: int) -> None:
        ranked = rank(db.query, tags, _FEW_SESSIONS)
        ((newest,),) = db.query("SELECT max(log) FROM logs")
        self._db, self._values = db, (newest or 0, first, last, *ranked.tags)
        # Adding 0 keeps the database from choosing the index of times, which would need a sort for every page.
        self._condition = "name IS NOT NULL AND log <= ? AND touched + 0 BETWEEN ? AND ? AND "
        self._condition += ranked.condition("logs.log")
        self.total = int(db.query(f"SELECT count(*) FROM logs WHERE {self._condition}", self._values)[0][0])

    def __iter__(self) -> Iterator[LogRow]:
        return _rows_where(self._db, self._condition, *self._values)

    def includes(self, row: LogRow) -> bool:
        return bool(self._db.query(f"SELECT 1 FROM logs WHERE log = ? AND {self._condition}", (row.log, *self._values)))


def logs_in_use(db: Database) -> Iterator[LogRow]:
    """Yield every session, and every deleted log that is kept for its forks, oldest first."""
    return _rows_where(db, IN_USE)


def count_logs_in_use(db: Database) -> int:
    """Return how many rows `logs_in_use` would yield."""
    return int(db.query(f"SELECT count(*) FROM logs WHERE {IN_USE}")[0][0])


def count_events_in_use(db: Database) -> int:
    """Return how many events the store holds. An event that forks share counts once."""
    return int(db.query(f"SELECT coalesce(sum(count - base_count), 0) FROM logs WHERE {IN_USE}")[0][0])


def unpublished_logs(db: Database) -> list[LogRow]:
    """Return the logs that have neither a name nor a fork: imports that are under way, or that were killed."""
    return list(_rows_where(db, f"NOT {IN_USE}"))


def _rows_where(db: Database, condition: str, *values: object) -> Iterator[LogRow]:
    """Yield the rows that meet a condition, oldest first. They are fetched in pages, with no transaction between."""
    last = 0
    sql = f"SELECT {COLUMNS} FROM logs WHERE log > ? AND {condition} ORDER BY log LIMIT {_ROWS_PER_PAGE}"
    while rows := db.query(sql, (last, *values)):
        yield from map(LogRow._make, rows)
        last = rows[-1][0]


def id_of(row: LogRow) -> str:
    """Return the session id to show for a row in a report or an error."""
    return "(a deleted parent)" if row.name is None else row.name.decode(errors="replace")
