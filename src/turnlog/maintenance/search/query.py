"""Full-text search. The index names candidates, and each is checked against its text."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, TypeAlias

import msgspec

from ...log.arguments import check_range
from ...log.errors import CorruptLog, InvalidInput
from ...log.events import Event
from ...sessions.read.pages import MAX_PAGE, cursor_numbers
from ...storage import logs, search_candidates, search_index
from ...storage.database import Database
from ...storage.encoding.segments import OpenSegment
from ...storage.search_candidates import LARGEST_BATCH
from ...storage.session_list import Filter
from ...storage.store_scans import Progress
from .indexing import SEARCHED, catch_up, catch_up_prefixes, warn_damaged
from .terms import Query, prefix_terms_of, terms_of, text_in

MAX_QUERY = 10_000
_AFTER_EVERY_DOC = 2**62

Shown: TypeAlias = Callable[[Event[Any]], Event[Any] | None]
"""A function that returns the part of an event which may be searched, or None if no part may."""


class Hit(msgspec.Struct, frozen=True, rename="camel"):
    """An event that matches. `snippet` is one line of plain text, and `match` is the slice of it that matched."""

    session_id: str
    seq: int
    time: int
    type: str
    snippet: str
    match: tuple[int, int]


class Hits(list[Hit]):
    """A page of hits. Pass `next_cursor` as `cursor` for the next page. It is None on the last page."""

    def __init__(self, hits: Iterable[Hit] = (), next_cursor: str | None = None) -> None:
        super().__init__(hits)
        self.next_cursor = next_cursor


def search(
    db: Database,
    typed: str,
    wanted: Filter,
    limit: int,
    cursor: str | None,
    progress: Progress | None,
    *,
    prefix: bool,
    shown: Shown | None = None,
) -> Hits:
    """Return the page after `cursor` of the events that match what the user `typed`, in the `wanted` sessions."""
    check_range("limit", limit, 1, MAX_PAGE)
    before = _AFTER_EVERY_DOC if cursor is None else cursor_numbers(cursor, 1)[0]
    if not isinstance(typed, str):
        raise InvalidInput(f"a query must be a string, not {type(typed).__name__}.")
    query = Query(typed if len(typed) <= MAX_QUERY else typed[:MAX_QUERY].rsplit(" ", 1)[0], prefix=prefix)
    if not query.terms:
        return Hits()
    catch_up(db, progress)
    if not search_index.exists(db):
        return Hits()
    if prefix:
        catch_up_prefixes(db, progress)
    found = list(islice(_hits(db, query, wanted, before, limit + 1, shown), limit + 1))
    return Hits([hit for _, hit in found[:limit]], str(found[limit - 1][0]) if len(found) > limit else None)


def _hits(
    db: Database, query: Query, wanted: Filter, before: int | None, size: int, shown: Shown | None
) -> Iterator[tuple[int, Hit]]:
    """Yield each candidate whose text really matches, after its doc. The first batch has up to `size` of them."""
    opened = lru_cache(maxsize=4)(OpenSegment)
    while before is not None:
        candidates, before = search_candidates.batch(db, query.terms, wanted, before, min(size, LARGEST_BATCH))
        for doc, log, seq, session_id, segment in candidates:
            try:
                events = list(opened(segment).events(seq, seq + 1, SEARCHED))
            except CorruptLog:
                warn_damaged(logs.get(db, log), segment)
                continue
            for event in events:
                if snippet := query.snippet(text_in(event) if shown is None else _shown_text(shown(event), query)):
                    yield doc, Hit(session_id, seq, event.time, event.type, *snippet)
        size = LARGEST_BATCH


def _shown_text(part: Event[Any] | None, query: Query) -> str:
    """Return the text of part of an event, or nothing if the index would not have named that part alone.

    Otherwise a hit could tell that a word is in the hidden rest, since a phrase also matches inside some longer words.
    """
    text = "" if part is None else text_in(part)
    missing = query.terms - terms_of(text)
    return text if not missing or missing <= prefix_terms_of(text) else ""
