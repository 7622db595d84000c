"""The checks that read no event: that a log's rows agree with each other, and that the store has no rows left over."""

from collections.abc import Iterator

from ...log.errors import CorruptLog
from ...log.header import SessionHeader
from ...storage import integrity, logs, session_tags
from ...storage.damaged_reads import is_sound
from ...storage.database import Database
from ...storage.integrity import LogSnapshot
from .findings import Finding


def check_rows(rows: LogSnapshot, header: SessionHeader) -> Iterator[Finding]:
    """Yield what is wrong with a log's fork pointer, segment ranges, inbox, name and tags."""
    row = rows.row
    base, base_length = rows.base or (0, 0)
    inheritable = base_length if base < row.log else 0  # A fork is always newer than its base.
    if row.base_count > inheritable:
        yield Finding("damage", "fork", "the events that it inherits are not there", (0, row.base_count - 1))
    if row.base_count > row.count or (row.base_count and row.base_count != header.inherited_event_count):
        yield Finding("damage", "fork", f"its fork pointer, at {row.base_count} events, does not match its header")
    expected_start = row.base_count
    for start, stop in rows.extents:
        if start < expected_start or (stop > row.count and row.name is not None):
            yield Finding("damage", "events", "a segment overlaps another or lies outside the log", (start, stop - 1))
        expected_start = stop
    for number, body in rows.inbox_entries:
        if number < 0 and body is None:  # It holds the approvals that came with a copy.
            continue
        if not 0 < number <= row.mail or (body is not None and not is_sound(body)):
            yield Finding("damage", "inbox", f"inbox entry {number} cannot be delivered")
    for number, body in rows.submissions:
        if not 0 < number <= row.mail or not is_sound(body):
            yield Finding("damage", "inbox", f"submission {number} cannot be read")
    if row.name is not None:
        if row.name != logs.name_of(header.id):
            yield Finding("damage", "header", f"its header has the id {header.id!r}")
        tags = logs.tags_of(header.cwd, header.parent_session, header.labels)
        tags += map(session_tags.hash_of, session_tags.unpack_names(rows.tag_names))
        if rows.tag_names is not None and not is_sound(rows.tag_names):
            yield Finding("damage", "list", "its tags fail their checksum")
        elif dict(rows.tags) != dict.fromkeys(tags, row.touched):
            yield Finding("derived", "list", "the index of its labels, folder and parent does not match its header")


def check_store(db: Database) -> Iterator[Finding]:
    """Yield what is wrong with the database file, and any rows or blobs that belong to no log."""
    try:
        for complaint in integrity.file_complaints(db):
            yield Finding("damage", "database", " ".join(complaint.split()))
        for table, log in integrity.orphans(db):
            yield Finding("damage", "database", f"the table {table} has rows of log {log}, whose own row is gone")
        if count := integrity.count_unused_blobs(db):
            yield Finding("note", "blob", f"blobs that no session uses: {count}")
    except CorruptLog as error:
        yield Finding("damage", "database", str(error))
