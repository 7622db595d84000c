"""Bringing the search index up to date. A search does this, so writers never pay for it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from ...log.errors import CorruptLog, SessionNotFound, StorageError
from ...log.events import Event, Selection
from ...sessions.read.prefix import Prefix
from ...storage import logs, search_index, search_prefixes
from ...storage.database import Database
from ...storage.encoding.segments import OpenSegment, Segment
from ...storage.logs import LogRow
from ...storage.search_index import Extension
from ...storage.segment_table import NO_CHUNKS
from ...storage.store_scans import Progress, id_of, own_segments
from ...storage.stored_log import StoredLog
from .terms import CALL_TYPES, SEARCHED_TYPES, prefix_terms_of, terms_of, text_in

logger = logging.getLogger("turnlog")

SEARCHED = Selection(SEARCHED_TYPES)
_TERMS_PER_WRITE = 200_000
_TERMS_PER_EXTENSION = 100
"""An extension counts for this many terms besides its own, so that one write never locks too many logs."""
_DOCS_PER_READ = 2000


def catch_up(db: Database, progress: Progress | None) -> None:
    """Bring the index up to date. Afterwards, every event that was durable when this began is indexed."""
    goals: dict[int, int] | None = None
    while work := search_index.behind(db):
        # A second round is for the logs that another search, or a redaction, got to in between.
        goals = {log: stop for log, _, stop in work} if goals is None else goals
        work = [(log, start, stop) for log, start, stop in work if start < goals.get(log, 0)]
        if not work:
            break
        with suppress(StorageError):  # A role that may not make a trigger still searches, by scanning the logs' rows.
            search_index.watch_logs(db)
        pending: list[Extension] = []
        done, total, terms = 0, sum(stop - start for _, start, stop in work), 0
        for log, start, _ in work:
            for extension in _extensions(db, logs.get(db, log), start):
                pending.append(extension)
                done += extension.stop - extension.start
                terms += _TERMS_PER_EXTENSION + sum(len(doc[1]) for doc in extension.docs)
                if terms >= _TERMS_PER_WRITE:
                    search_index.extend(db, pending)
                    pending, terms = [], 0
                if progress is not None:
                    progress(min(done, total), total)
        search_index.extend(db, pending, last=True)
    if goals and search_index.is_mostly_gone(db):
        search_index.purge(db)


def catch_up_prefixes(db: Database, progress: Progress | None) -> None:
    """Add the starts of their words to the events that are indexed."""
    search_prefixes.set_up(db)
    total, last = search_prefixes.extent(db)
    done = after = 0
    while after < last and (docs := search_prefixes.lacking(db, after, last, _DOCS_PER_READ)):
        pending: list[tuple[int, int, Collection[int]]] = []
        size = 0
        for log, own in groupby(docs, itemgetter(1)):
            numbers = {seq: doc for doc, _, seq in own}
            for seq, terms in _prefixes(db, log, numbers):
                pending.append((numbers[seq], log, terms))
                size += len(terms)
                if size >= _TERMS_PER_WRITE:
                    search_prefixes.add(db, pending)
                    pending, size = [], 0
        search_prefixes.add(db, pending)
        done, after = done + len(docs), docs[-1][0]
        if progress is not None:
            progress(min(done, total), total)


def _prefixes(db: Database, log: int, seqs: Collection[int]) -> Iterator[tuple[int, Collection[int]]]:
    """Yield each of a log's `seqs` with its prefix terms. An event that cannot be read has none."""
    left, stop = set(seqs), max(seqs) + 1
    if (row := logs.get(db, log)) is not None:
        for segment, start in own_segments(db, row._replace(count=stop), min(seqs), NO_CHUNKS):
            try:
                events = list(OpenSegment(segment).events(start, stop, SEARCHED))
            except CorruptLog:
                warn_damaged(row, segment)
                continue
            for event in events:
                if event.seq in left:
                    left.remove(event.seq)
                    yield event.seq, prefix_terms_of(text_in(event))
    for seq in sorted(left):
        yield seq, ()


def _extensions(db: Database, row: LogRow | None, start: int) -> Iterator[Extension]:
    """Yield what to add to the index for a log's events from seq `start` on, one segment at a time."""
    if row is None:  # The log was deleted after it was listed.
        return
    asked: set[str] = set()
    if start:
        with suppress(CorruptLog, SessionNotFound):
            asked = {call.id for call in Prefix(StoredLog(db, row), start).open_state().calls}
    for segment, _ in own_segments(db, row, start, NO_CHUNKS):
        stop = min(segment.stop, row.count)
        docs: list[tuple[int, Collection[int]]] = []
        try:
            events = [event for event in OpenSegment(segment).events(start, stop, SEARCHED) if _is_new(event, asked)]
            docs = [(event.seq, terms) for event in events if (terms := terms_of(text_in(event)))]
        except CorruptLog:
            warn_damaged(row, segment)
        yield Extension(row, start, stop, docs)
        start = stop
    if start < row.count:  # Events are missing, and looking for them again would not help.
        yield Extension(row, start, row.count, [])


def _is_new(event: Event[Any], asked: set[str]) -> bool:
    """Return whether to index an event, and keep `asked`, the ids of the open calls, up to date.

    A call is found in the message that asked for it, and not a second time when it starts.
    """
    data = event.data
    if event.type == "assistant/message":
        asked.update([block["id"] for block in data["content"] if block["type"] == "tool-call"])
    elif event.type == "tool/result":
        asked.discard(data["callId"])
    elif event.type in CALL_TYPES:
        if data["callId"] in asked:
            return False
        asked.add(data["callId"])
    return True


def warn_damaged(row: LogRow | None, segment: Segment) -> None:
    if row is not None:
        logger.warning(
            "seqs %d to %d of session %r are damaged, and were not searched",
            segment.start,
            segment.stop - 1,
            id_of(row),
        )
