"""Lists every session that matches, for a framework whose own listing has no pages."""

from collections.abc import Iterator, Mapping

from ..sessions.read.pages import SessionRow
from ..store.store import SessionStore

_LARGEST_PAGE = 100_000
"""Pages are large, since a write can move a row to an earlier page, where a listing would miss it."""


def all_rows(
    store: SessionStore,
    labels: Mapping[str, str] | None,
    *,
    parent: str | None = None,
    roots: bool = False,
    first_page: int = _LARGEST_PAGE,
) -> Iterator[SessionRow]:
    """Yield the rows of `store.list`, last updated first. A caller that may stop early gives a small `first_page`."""
    cursor, limit = None, first_page
    while True:
        page = store.list(labels=labels, parent=parent, roots=roots, limit=limit, cursor=cursor)
        yield from page
        if page.next_cursor is None:
            return
        cursor, limit = page.next_cursor, min(10 * limit, _LARGEST_PAGE)
