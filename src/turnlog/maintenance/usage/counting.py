"""Bringing the token totals up to date with the logs. This happens when they are read, and when a log is deleted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import astuple

from ...log.errors import CorruptLog
from ...log.events import Event, Selection
from ...log.header import SessionHeader
from ...log.spending import SPENDING_TYPES, calls_of, usage_key
from ...storage import logs, usage_ledger, usage_progress, usage_tables
from ...storage.database import Database, Transaction
from ...storage.encoding.segments import OpenSegment
from ...storage.logs import LogRow
from ...storage.store_scans import Progress, count_logs_in_use, id_of, logs_in_use
from ...storage.usage_ledger import Call, Posting
from ...storage.usage_progress import Due
from .kept import billing_labels, copy_kept_calls
from .periods import quarter_of

_SPENDING = Selection(SPENDING_TYPES)
_FIRST_BATCH_LOGS, _BATCH_LOGS = 250, 2000
_BATCH_EVENTS = 200_000
_BATCH_CALLS = 5000
"""A batch aims at this many calls, because every session's commits wait while it is stored."""


class Damaged(NamedTuple):
    """A log that could not be counted in full. `labels` is None if its header is unreadable too."""

    id: str
    labels: Mapping[str, str] | None


class _Reading(NamedTuple):
    """The headers and the uncounted calls of some logs, and the logs that are damaged. Each is keyed by log."""

    headers: dict[int, SessionHeader]
    calls: dict[int, list[Call]]
    damaged: dict[int, Damaged]


def catch_up(db: Database, progress: Progress | None = None) -> list[Damaged]:
    """Count whatever the logs have gained since they were last counted. A damaged log stays due."""
    usage_tables.set_up(db)
    total = usage_progress.count_due(db)
    damaged: list[Damaged] = []
    last, done, limit = 0, 0, _FIRST_BATCH_LOGS
    while total:
        with db.reading() as tx:
            dues = _batch(usage_progress.due_after(tx, last, limit))
            reading = _read(tx, dues)
        if not dues:
            break
        with db.writing(repeatable=True) as tx:
            usage_tables.lock(tx)
            current = usage_progress.still_as_read(tx, dues)
            usage_ledger.post(tx, _postings(current, reading, billing_labels(db, tx)))
            usage_progress.save(db, tx, [due for due in current if due.log not in reading.damaged])
        damaged += reading.damaged.values()
        last, done = dues[-1].log, done + len(dues)
        calls = sum(map(len, reading.calls.values()))
        limit = min(len(dues) * _BATCH_CALLS // max(calls, 1) + 1, _BATCH_LOGS)
        if progress is not None:
            progress(done, max(done, total))
    return damaged


def count_into(scratch: Database, db: Database, progress: Progress | None) -> list[Damaged]:
    """Count a store that cannot be written to, into the totals of the empty store `scratch`."""
    with db.reading() as snapshot:
        billing = billing_labels(db, snapshot)
        copy_kept_calls(db, snapshot, scratch)
    usage_tables.set_up(scratch)
    damaged: list[Damaged] = []
    rows, total, done = logs_in_use(db), count_logs_in_use(db), 0
    while dues := _batch(Due(row.log, row) for row in islice(rows, _BATCH_LOGS)):
        with db.reading() as tx:
            reading = _read(tx, dues)
        with scratch.writing() as tx:
            usage_ledger.post(tx, _postings(dues, reading, billing), spell_out=True)
        damaged += reading.damaged.values()
        done += len(dues)
        if progress is not None:
            progress(done, max(done, total))
    return damaged


@contextmanager
def keeping_usage(db: Database, tx: Transaction, rows: Sequence[LogRow]) -> Iterator[None]:
    """Wrap the deletion of the logs `rows`, so that what they spent stays in the totals, under its billing labels.

    The totals must be set up, and `tx` must have taken `usage_tables.lock` and then the rows' locks.
    """
    dues = usage_progress.with_progress(tx, [Due(row.log, row) for row in rows if row.name is not None])
    reading, billing = _read(tx, dues), billing_labels(db, tx)
    postings = [Posting(due.log, _labels(reading, due, billing), reading.calls[due.log], deleted=True) for due in dues]
    usage_ledger.post(tx, postings)
    usage_progress.note_counted(tx, dues)
    yield
    usage_progress.forget_gone(tx, [row.log for row in rows])


def _batch(dues: Iterable[Due]) -> list[Due]:
    """Take as many of the first `dues` as make one batch."""
    batch, events = [], 0
    for due in dues:
        batch.append(due)
        events += 0 if due.row is None else due.row.count - max(due.counted, due.row.base_count)
        if events >= _BATCH_EVENTS:
            break
    return batch


def _read(tx: Transaction, dues: list[Due]) -> _Reading:
    """Read the calls that the logs paid for themselves, and that have not been counted.

    A child that was seeded stores a copy of the events that it inherited. Like a fork's, those are left out.
    """
    reading = _Reading({}, defaultdict(list), {})
    rows = {due.log: due.row for due in dues if due.row is not None and due.in_use}
    starts = {}
    for due in dues:
        if (row := rows.get(due.log)) is not None:
            try:
                header = reading.headers[due.log] = logs.unpack_header(row.header)
            except CorruptLog:
                reading.damaged[due.log] = Damaged(id_of(row), None)
                continue
            if (start := max(due.counted, row.base_count, header.inherited_event_count)) < row.count:
                starts[due.log] = start
    unread = {log: rows[log].count - start for log, start in starts.items()}
    for log, segment in usage_progress.segments_from(tx, starts):
        start, stop = max(segment.start, starts[log]), min(segment.stop, rows[log].count)
        with suppress(CorruptLog):
            for event in OpenSegment(segment).events(start, stop, _SPENDING):
                reading.calls[log] += _calls(reading.headers[log], event)
            unread[log] -= max(stop - start, 0)
    for log in [log for log, events in unread.items() if events]:
        reading.damaged[log] = Damaged(id_of(rows[log]), reading.headers[log].labels)
    return reading


def _calls(header: SessionHeader, event: Event[Any]) -> Iterator[Call]:
    is_imported = "imported" in header.labels
    for n, (model, tokens) in enumerate(calls_of(event)):
        key = logs.tag_of("call", usage_key(header.id, event), str(n))
        alias = logs.tag_of("imported call", header.id, str(event.time), str(tokens.total)) if is_imported else None
        yield Call(key, quarter_of(event.time), model, (*astuple(tokens)[:-1], 1), alias)


def _postings(dues: list[Due], reading: _Reading, billing: Sequence[str]) -> list[Posting]:
    """Return what to post for the logs. Those that lose their calls go first, so that another can take them over."""
    losing, gaining = [], []
    for due in dues:
        calls = reading.calls[due.log]
        is_deleted = due.row is None or due.row.name is None
        if is_deleted or due.rewritten:
            labels = _labels(reading, due, billing)
            losing.append(Posting(due.log, labels, calls if is_deleted else (), deleted=True, takes_over=False))
        if calls and not is_deleted:
            gaining.append(Posting(due.log, reading.headers[due.log].labels, calls))
    return losing + gaining


def _labels(reading: _Reading, due: Due, names: Sequence[str]) -> dict[str, str]:
    """Return those of a log's labels that have one of `names`."""
    header = reading.headers.get(due.log)
    return {} if header is None else {name: header.labels[name] for name in names if name in header.labels}
