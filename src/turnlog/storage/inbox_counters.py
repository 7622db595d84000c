"""Reading what a turn must know before it starts: its log's inbox counter, and whether submitted work is unfinished."""

from typing import NamedTuple

from ..log.errors import StorageError
from .database import Database
from .upgrade import TABLE_EXISTS

MOST_AT_ONCE = 256
_SIZES = (1, 4, 16, 64, MOST_AT_ONCE)
"""A query names one of these numbers of logs, so that few statements have to be prepared."""
_HAS_WORK = "SELECT 1 FROM submissions s WHERE s.log = l.log AND s.stage IS NOT NULL"


class Counter(NamedTuple):
    """Any entry that is sent to the log from now on has a higher number than `mail`."""

    mail: int = 0
    has_work: bool = False


class InboxCounters:
    """This reads the counters of one store's logs, in one query once it knows whether the store has submissions."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._has_table = False

    def read(self, logs: list[int]) -> dict[int, Counter]:
        """Return the counters of those of `logs` that exist. Pass at most `MOST_AT_ONCE`."""
        if self._has_table:
            try:
                return self._select(logs, _HAS_WORK)
            except StorageError:  # A restore can take the table away again.
                self._has_table = False
        # Until the table is there no log has work, so this asks for the table in place of the work.
        counters = self._select(logs, TABLE_EXISTS[self._db.dialect], "submissions")
        if not any(counter.has_work for counter in counters.values()):
            return counters
        self._has_table = True
        return self._select(logs, _HAS_WORK)

    def _select(self, logs: list[int], has_work: str, *values: str) -> dict[int, Counter]:
        size = next(size for size in _SIZES if size >= len(logs))
        # Every submission raises the counter.
        sql = f"SELECT log, mail, mail > 0 AND EXISTS ({has_work}) FROM logs l WHERE log IN ({', '.join('?' * size)})"
        rows = self._db.query(sql, (*values, *logs, *logs[:1] * (size - len(logs))))
        return {log: Counter(mail, bool(found)) for log, mail, found in rows}
