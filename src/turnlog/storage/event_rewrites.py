"""Changing stored events in place, which only redaction and pruning do.

A rewrite covers a family: a log and every fork that descends from it. It is worked out with no lock held. It lands
in one transaction, and only if the logs that it affects are still as they were read.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ..log.header import SessionHeader
from . import blobs, inbox, logs, marks, search_index, session_tags
from .database import Database, Transaction
from .encoding.segments import Segment
from .encryption.database import encrypt_text
from .logs import COLUMNS, LogRow
from .segment_table import delete_segment, insert_segment
from .submissions import Body, replace_body

_FAMILY = f"""
WITH RECURSIVE family (member) AS (
    SELECT log FROM logs WHERE log = ? UNION ALL SELECT log FROM family JOIN logs ON base = member)
SELECT {COLUMNS} FROM family JOIN logs ON log = member ORDER BY log"""


@dataclass
class Change:
    """What a rewrite does to one log. Nothing that was folded from seq `first` on may be kept."""

    first: int
    segments: list[Segment] = field(default_factory=list)
    """Each of these replaces the stored segment that starts where it does."""
    same_words: bool = False
    """Whether the search index still holds for those segments."""
    appended: Segment | None = None
    header: SessionHeader | None = None
    tags: set[str] | None = None
    inbox_entries: list[inbox.InboxEntry] = field(default_factory=list)
    submissions: dict[int, Body] = field(default_factory=dict)
    """The new body of each submission, by its number."""
    blobs: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """The hash and the bytes that take the place of each old hash."""


def roots(db: Database) -> list[int]:
    """Return the first log of every family, which is any log that is not a fork."""
    return [log for (log,) in db.query("SELECT log FROM logs WHERE base IS NULL ORDER BY log")]


def roots_of(db: Database, rows: list[LogRow]) -> list[int]:
    """Return the first log of each family that one of `rows` belongs to."""
    seen = {row.log: row for row in rows}
    for row in rows:
        while row.base is not None and row.base not in seen and (base := logs.get(db, row.base)) is not None:
            row = seen[base.log] = base
    return sorted(log for log, row in seen.items() if row.base not in seen)


def family_of(db: Database, root: int) -> list[LogRow]:
    """Return the rows of `root` and of all its descendants. A log comes before its forks."""
    return list(map(LogRow._make, db.query(_FAMILY, (root,))))


def forks_by_base(family: list[LogRow]) -> dict[int | None, list[LogRow]]:
    forks = defaultdict(list)
    for row in family:
        forks[row.base].append(row)
    return forks


def spread(family: list[LogRow], changes: dict[int, Change]) -> None:
    """Add a change for each fork that inherits a changed event."""
    for row in family:
        above = changes.get(row.base or 0)
        if above is not None and above.first < row.base_count:
            change = changes.setdefault(row.log, Change(above.first))
            change.first = min(change.first, above.first)


def lock(db: Database, tx: Transaction, family: list[LogRow], changes: dict[int, Change]) -> list[LogRow] | None:
    """Lock and return the rows to be changed. Return None if one was written to or forked since `family` was read."""
    rows, forks = [], forks_by_base(family)
    for seen in family:
        if seen.log in changes:
            row = logs.lock(db, tx, seen.log)
            if row is None or _version(row) != _version(seen):
                return None
            found = tx.execute("SELECT log FROM logs WHERE base = ?", (row.log,)).fetchall()
            if {log for (log,) in found} != {fork.log for fork in forks[row.log]}:
                return None
            rows.append(row)
    return rows


def apply(db: Database, tx: Transaction, row: LogRow, change: Change, epoch: int) -> list[int]:
    """Write a change to one log, and return the counts of the state marks that it dropped.

    The random `epoch` locks out any stale writer, and also becomes the log's `rewrites`. A counter would not do
    there: after a restore, it would give another rewrite the same number.
    """
    log = row.log
    count = row.count if change.appended is None else change.appended.stop
    sql = "UPDATE logs SET count = ?, head = NULL, rewrites = ?, epoch = ?, owner = NULL WHERE log = ?"
    tx.execute(sql, (count, epoch, epoch, log))
    for segment in change.segments:
        delete_segment(tx, log, segment.start)
        insert_segment(tx, log, segment)
    if change.appended is not None:
        insert_segment(tx, log, change.appended)
    if change.header is not None:
        _replace_header(tx, row, change.header)
    # Replacing the header also clears the index of the session's tags.
    if (change.header is not None or change.tags is not None) and (tags := session_tags.load(db, tx, log)):
        session_tags.save(tx, row, tags, tags if change.tags is None else change.tags)
    for number, body in change.inbox_entries:
        stored = inbox.stored_body(tx, log, number, body)
        tx.execute("UPDATE inbox SET body = ? WHERE log = ? AND number = ?", (stored, log, number))
    for number, submitted in change.submissions.items():
        replace_body(tx, log, number, submitted)
    _replace_blobs(tx, log, change.blobs)
    if change.segments and not change.same_words:
        search_index.forget(db, tx, log, change.segments[0].start)
    tx.execute("DELETE FROM checkpoints WHERE log = ?", (log,))
    drop = "DELETE FROM marks WHERE log = ? AND kind = ? AND count > ? RETURNING count"
    return sorted(count for (count,) in tx.execute(drop, (log, marks.STATE, change.first)).fetchall())


def _version(row: LogRow) -> tuple[object, ...]:
    """Return the columns that show any write to a log. Segments merge only in a commit, which changes one of them."""
    return row.name, row.count, row.rewrites, row.mail, row.epoch, row.owner, row.header, row.head


def _replace_header(tx: Transaction, row: LogRow, header: SessionHeader) -> None:
    logs.save_header(tx, row, logs.pack_header(header))
    tx.execute("DELETE FROM tags WHERE log = ?", (row.log,))
    if row.name is not None:
        logs.insert_tags(tx, row, header)


def _replace_blobs(tx: Transaction, log: int, replacements: dict[str, tuple[str, bytes]]) -> None:
    if replacements:
        tx.exclude("blobs")
    for old, (digest, body) in replacements.items():
        old_key, key = encrypt_text(tx, old), encrypt_text(tx, digest)
        used = tx.execute("DELETE FROM blob_refs WHERE log = ? AND hash = ? RETURNING seq", (log, old_key)).fetchall()
        blobs.save(tx, log, [blobs.BlobUse(seq, digest, body) for (seq,) in used])
        for (seq,) in used:  # Two blobs may have become one, and its first use decides which forks can see it.
            tx.execute("UPDATE blob_refs SET seq = ? WHERE log = ? AND hash = ? AND seq > ?", (seq, log, key, seq))
        blobs.delete_if_unused(tx, old_key)
