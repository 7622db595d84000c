"""The `copies` table, which records where each copied log came from and how it stood.

The first copy makes the table in its destination. It holds nothing of a session's content.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..log.header import SessionHeader
from . import deletion, disk_space, logs
from .database import Database, Transaction
from .encryption.database import encrypt_text
from .logs import LogRow
from .schema import add_tables
from .store_scans import id_of
from .upgrade import has_table

NOBODY = ""
"""An owner that matches no store, so that a session which is open in the destination's own process is busy too."""
_TO_CUT, _RETIRED = 1, 2
"""The values of the column `due`, which say why `sweep` must deal with a log."""
_SET_UP = (
    """CREATE TABLE IF NOT EXISTS copies (
    log BIGINT PRIMARY KEY, origin TEXT NOT NULL, source BIGINT NOT NULL, born BIGINT NOT NULL,
    count BIGINT NOT NULL, mail BIGINT NOT NULL, rewrites BIGINT NOT NULL, due BIGINT NOT NULL DEFAULT 0)""",
    "CREATE INDEX IF NOT EXISTS copies_by_source ON copies (origin, source)",
)


class Copy(NamedTuple):
    """A log of the destination, and the columns that its source had when it was last copied."""

    row: LogRow
    count: int  # type: ignore[assignment]
    mail: int
    rewrites: int

    def follows(self, source: LogRow, base: int | None) -> bool:
        """Return whether the source has only been appended to.

        `base` is the copy of the log that it was forked from.
        """
        return (self.rewrites, self.row.base) == (source.rewrites, base)

    def is_as_of(self, source: LogRow) -> bool:
        """Return whether the source still stands as it did when it was last copied."""
        same = (self.count, self.mail) == (source.count, source.mail)
        return same and (self.was_changed or self.row.touched == source.touched)

    @property
    def was_changed(self) -> bool:
        """Whether something other than a copy has changed the log in the destination."""
        return (self.row.count, self.row.mail, self.row.rewrites) != (self.count, self.mail, 0)


class Ledger:
    """The rows of `copies` for one source store, which `origin` identifies.

    A log's time of creation, `born`, tells it from a log with the same number in a new store at the same location.
    """

    def __init__(self, db: Database, origin: str) -> None:
        self._origin = encrypt_text(db, origin)

    def set_up(self, db: Database) -> None:
        """Make the table unless it is there, which spares a later copy the need to own it."""
        if not has_table(db, "copies"):
            with db.writing(repeatable=True) as tx:
                tx.exclude("set-up")
                add_tables(tx, db.dialect, _SET_UP)

    def sessions(self, db: Database) -> Iterator[tuple[int, bytes, int, int]]:
        """Yield each named copy's log and name, with its source's log and time of creation."""
        last = 0
        # `|| ''` keeps the planner off the index by origin, so that each page is a range of the primary key.
        sql = (
            "SELECT c.log, l.name, c.source, c.born FROM copies c JOIN logs l ON l.log = c.log "
            "WHERE c.log > ? AND c.origin || '' = ? AND l.name IS NOT NULL ORDER BY c.log LIMIT 500"
        )
        while found := db.query(sql, (last, self._origin)):
            yield from found
            last = found[-1][0]

    def copies(self, db: Database, tx: Transaction, source: LogRow, header: SessionHeader) -> list[Copy]:
        """Lock and return the copies of one source log, newest first."""
        found = tx.execute(
            "SELECT log, count, mail, rewrites FROM copies WHERE origin = ? AND source = ? AND born = ? "
            "ORDER BY log DESC",
            (self._origin, source.log, header.created_at),
        ).fetchall()
        copies = [Copy(row, *seen) for log, *seen in found if (row := logs.lock(db, tx, log)) is not None]
        # A restored source may have given the number to another session that was created at the same time.
        return [copy for copy in copies if copy.row.name in (None, logs.name_of(header.id))]

    def record(self, tx: Transaction, log: int, source: LogRow, header: SessionHeader) -> None:
        """Note that `log` is a copy of `source` as that now stands."""
        tx.execute("DELETE FROM copies WHERE log = ?", (log,))
        tx.execute(
            "INSERT INTO copies (log, origin, source, born, count, mail, rewrites) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (log, self._origin, source.log, header.created_at, source.count, source.mail, source.rewrites),
        )

    def retire(self, db: Database, tx: Transaction, row: LogRow) -> None:
        """Take a copy's name away. Its events stay until the sweep, since a fork yet to be copied may need them."""
        logs.check_free(db, tx, row, id_of(row), NOBODY)
        sql = "UPDATE logs SET name = NULL, owner = NULL, epoch = epoch + 1 WHERE log = ?"
        tx.execute(sql, (row.log,))
        self.mark(tx, row.log, _RETIRED)

    def mark(self, tx: Transaction, log: int, due: int = _TO_CUT) -> None:
        """Have the sweep cut a copy that has no name down to what its forks need."""
        tx.execute("UPDATE copies SET due = ? WHERE log = ?", (due, log))

    def sweep(self, db: Database) -> None:
        """Delete what no fork needs of the marked or retired copies, and drop the rows of logs that are gone."""
        due = db.query("SELECT log, due FROM copies WHERE origin = ? AND due > 0 ORDER BY log DESC", (self._origin,))
        for log, _ in due:
            with db.writing() as tx:
                deletion.delete(db, tx, log)
        # What was redacted in the source must not linger in the files of its backup.
        if any(kind == _RETIRED for _, kind in due):
            disk_space.reclaim(db)
        with db.writing() as tx:
            tx.execute("UPDATE copies SET due = 0 WHERE origin = ? AND due > 0", (self._origin,))
            tx.execute("DELETE FROM copies WHERE NOT EXISTS (SELECT 1 FROM logs WHERE logs.log = copies.log)")
