"""The queries behind `verify`. They only fetch: `maintenance/verify/` decides what counts as damage."""

from collections.abc import Iterator
from typing import NamedTuple

from . import logs, session_tags, submissions
from .database import Database
from .encryption.database import decrypt_text
from .encryption.values import found_at
from .logs import LogRow
from .marks import Mark
from .upgrade import is_upgraded

_OWNED_BY_LOGS = ("segments", "marks", "checkpoints", "tags", "blob_refs", "inbox")
_VERSION_2_OWNED_BY_LOGS = ("submissions", "tag_names")
_QUERIES = (
    f"SELECT {logs.COLUMNS} FROM logs WHERE log = ?",
    "SELECT b.log, b.count FROM logs l JOIN logs b ON b.log = l.base WHERE l.log = ?",
    "SELECT start, stop FROM segments WHERE log = ? ORDER BY start",
    "SELECT kind, count, body FROM marks WHERE log = ? ORDER BY count",
    "SELECT body, format FROM checkpoints WHERE log = ?",
    "SELECT tag, touched FROM tags WHERE log = ?",
    "SELECT hash, seq FROM blob_refs WHERE log = ?",
    "SELECT number, body FROM inbox WHERE log = ?",
)


class LogSnapshot(NamedTuple):
    """Everything that is stored for a log at one moment, except the contents of its events and blobs."""

    row: LogRow
    base: tuple[int, int] | None
    """The number and the length of the log that it was forked from, if that log is there."""
    extents: list[tuple[int, int]]
    """The `start` and `stop` of each segment, in order."""
    marks: list[Mark]
    shelves: list[tuple[bytes, int]]
    """The `body` and `format` of each of its rows in `checkpoints`."""
    tags: list[tuple[bytes, int]]
    blob_refs: dict[str, int]
    inbox_entries: list[tuple[int, bytes | None]]
    submissions: list[tuple[int, bytes]]
    """The `number` and `body` of each submission that has a body."""
    tag_names: bytes | None
    owned: bool
    """Whether a live process has it open for writing."""


def snapshot_of_log(db: Database, log: int) -> LogSnapshot | None:
    """Read a log's rows from every table in one transaction. Return None if the log is gone."""
    with db.reading() as tx:
        results = [tx.execute(sql, (log,)) for sql in _QUERIES]
        found, bases, extents, marks, shelves, tags, refs, entries = (result.fetchall() for result in results)
        if not found:
            return None
        row = LogRow._make(found[0])
        owned = row.owner is not None and db.is_alive(tx, row.owner)
        bodies = submissions.bodies(tx, log) if submissions.may_have_any(db, tx, row) else []
        tag_names = session_tags.load_packed(db, tx, [log] if row.mail else []).get(log)
    base = bases[0] if bases else None
    marks = [Mark(kind, count, found_at(body, "marks", log, kind, count)) for kind, count, body in marks]
    shelves = [(found_at(body, "checkpoints", log), format) for body, format in shelves]
    blob_refs = {decrypt_text(db, key): seq for key, seq in refs}
    entries = [(number, found_at(body, "inbox", log, number)) for number, body in entries]
    return LogSnapshot(row, base, extents, marks, shelves, tags, blob_refs, entries, bodies, tag_names, owned)


def file_complaints(db: Database) -> list[str]:
    """Return the first few faults that SQLite finds in its own file. PostgreSQL has no such check built in."""
    if db.dialect != "sqlite":
        return []
    return [complaint for (complaint,) in db.query("PRAGMA integrity_check(10)") if complaint != "ok"]


def orphans(db: Database) -> Iterator[tuple[str, int]]:
    """Yield the table and the log number wherever a table has rows of a log that is not in `logs`."""
    for table in _OWNED_BY_LOGS + (_VERSION_2_OWNED_BY_LOGS if is_upgraded(db) else ()):
        sql = f"SELECT DISTINCT log FROM {table} t WHERE NOT EXISTS (SELECT 1 FROM logs WHERE log = t.log)"
        for (log,) in db.query(sql):
            yield table, log


def count_unused_blobs(db: Database) -> int:
    sql = "SELECT count(*) FROM blobs b WHERE NOT EXISTS (SELECT 1 FROM blob_refs WHERE hash = b.hash)"
    return int(db.query(sql)[0][0])
