"""Deleting a log. Exactly the events that a surviving fork can see are kept, in a log with no name."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..log.chunks import Item, pack_into
from ..log.errors import CorruptLog
from ..log.events import EVERYTHING
from ..log.header import SessionHeader, checked_labels
from . import blobs, logs, marks, search_index, submissions
from .database import Database, Transaction
from .encoding.segments import OpenSegment, rebuild
from .logs import LogRow
from .segment_table import delete_segment, holding, insert_segment, query_in


def delete(db: Database, tx: Transaction, log: int) -> None:
    """Delete a log, and whatever its deleted ancestors kept only for it.

    The caller must have made sure that nobody else owns the log. The epoch changes, so any stale writer is locked
    out.
    """
    tx.execute("UPDATE logs SET name = NULL, owner = NULL, state = 0, epoch = epoch + 1 WHERE log = ?", (log,))
    for table in ("tags", "checkpoints", "inbox"):
        tx.execute(f"DELETE FROM {table} WHERE log = ?", (log,))
    row = logs.lock(db, tx, log)
    if row is not None and submissions.may_have_any(db, tx, row):
        for table in ("submissions", "tag_names"):
            tx.execute(f"DELETE FROM {table} WHERE log = ?", (log,))
    while row is not None and row.name is None:
        (needed,) = tx.execute("SELECT max(base_count) FROM logs WHERE base = ?", (row.log,)).fetchone()
        _trim(db, tx, row.log, needed or 0)
        if needed is None:
            tx.execute("DELETE FROM logs WHERE log = ?", (row.log,))
        else:
            tx.execute("UPDATE logs SET count = ?, head = NULL WHERE log = ?", (needed, row.log))
            if not _anonymise(tx, row):
                return
        row = None if row.base is None else logs.lock(db, tx, row.base)


def _trim(db: Database, tx: Transaction, log: int, count: int) -> None:
    """Cut a log down to its first `count` events."""
    tx.execute("DELETE FROM marks WHERE log = ? AND count > ?", (log, count))
    tx.execute("DELETE FROM segments WHERE log = ? AND start >= ?", (log, count))
    blobs.drop(tx, log, count)
    search_index.forget(db, tx, log, count)
    last = holding(tx, query_in(tx), log, count)
    if last is None or last.stop <= count:
        return
    items: list[Item] = []
    try:
        for event in OpenSegment(last).events(last.start, count, EVERYTHING):
            pack_into(items, event)
    except CorruptLog:  # Damage must not make a session impossible to delete.
        return
    delete_segment(tx, log, last.start)
    insert_segment(tx, log, rebuild(items))


def _anonymise(tx: Transaction, row: LogRow) -> bool:
    """Drop the folder and labels from a kept log's header, unless a fork has the same. Return whether it changed."""
    try:
        header = logs.unpack_header(row.header)
        if header.cwd is None and not header.labels:
            return False
        if any((fork.cwd, fork.labels) == (header.cwd, header.labels) for fork in _headers_of_forks(tx, row.log)):
            return False
    except CorruptLog:
        return False
    bare = replace(header, cwd=None, labels=checked_labels(None))
    logs.save_header(tx, row, logs.pack_header(bare))
    # A projection's state may hold values from the old header.
    tx.execute("DELETE FROM marks WHERE log = ? AND kind = ?", (row.log, marks.STATE))
    return True


def _headers_of_forks(tx: Transaction, log: int) -> Iterator[SessionHeader]:
    """Yield the headers of a log's forks, in pages that grow, since the first is nearly always enough."""
    sql = (
        "SELECT header, log, base, base_count FROM logs WHERE base = ? AND (base_count, log) > (?, ?) "
        "ORDER BY base_count, log LIMIT ?"
    )
    after, limit = (-1, 0), 1
    while found := tx.execute(sql, (log, *after, limit)).fetchall():
        for columns in found:
            yield logs.unpack_header(logs.header_at(*columns))
        after, limit = (found[-1][3], found[-1][1]), limit * 8
