"""An authorized request. Every way from an id or a filter to a session is here, so that none skips the labels."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ..log.errors import InvalidInput, SessionNotFound
from ..log.header import MAX_ID_LENGTH
from ..maintenance.search.query import Hits, search
from ..sessions.ownership.group_commit import has_more_than_chunks
from ..sessions.read.pages import SessionList, SessionRow, checked_filter, cursor_at, filter_tags
from ..sessions.read.prefix import Prefix
from ..sessions.read.views import SessionView, stored_log_of
from ..storage import logs
from ..store.store import SessionStore, live_sessions_of
from .access import Access, require_internals
from .narrowing import narrow, searchable
from .wire import ListFilter


@dataclass(frozen=True)
class Call:
    """A call holds the caller's access, and the session id and blob hash that the request's path names."""

    store: SessionStore
    access: Access
    id: str = ""
    hash: str = ""

    def view(self, at: int | None = None, *, id: str | None = None) -> SessionView:
        """Read a session, through seq `at` if given. One outside the caller's labels is reported as not found."""
        view = self.store.read(self.id if id is None else id)
        if not self.access.covers(view.header):
            raise logs.not_found(view.id)
        return view if at is None else as_of(view, at)

    def sees(self, id: str) -> bool:
        """Return whether a session exists for the caller."""
        try:
            self.view(id=id)
        except SessionNotFound:
            return False
        return True

    def shown(self, value: Any) -> Any:
        """Return what the caller may see of a reply or a frame."""
        return value if self.access.sees_internals else narrow(value)

    def labels(self, asked: tuple[str, ...]) -> dict[str, str] | None:
        """Return the caller's own labels together with those asked for, or None if no session can have them all."""
        labels = dict(self.access.labels)
        for pair in asked:
            name, equals, value = pair.partition("=")
            if not equals:
                raise InvalidInput(f"a label filter is NAME=VALUE, not {pair!r:.80}.")
            if labels.setdefault(name, value) != value:
                return None
        return labels

    def sessions(self, query: ListFilter, cursor: str | None = None) -> SessionList:
        labels = self._labels_of(query)
        if labels is None:
            return SessionList([], None)
        return self.store.list(
            limit=query.limit,
            cursor=cursor,
            cwd=query.cwd,
            parent=query.parent,
            labels=labels,
            status=query.status,
            tags=query.tag,
            roots=query.roots or not self.access.sees_internals,
        )

    def row_of(self, id: str, query: ListFilter) -> SessionRow | None:
        """Return the list's row for the session `id`, or None if the caller sees none or `query` leaves it out."""
        if not 0 < len(id) <= MAX_ID_LENGTH:
            return None
        db, before = live_sessions_of(self.store).db, None
        with suppress(SessionNotFound):
            # A session that is updated between the two queries moves in the list, and is looked for again.
            while (cursor := cursor_at(logs.find(db, id))) != before:
                if found := [row for row in self.sessions(replace(query, limit=1), cursor) if row.id == id]:
                    return found[0]
                before = cursor
        return None

    def search(self, typed: str, query: ListFilter, cursor: str | None = None, *, prefix: bool = False) -> Hits:
        """Search what the caller may see of the sessions that `query` picks. Hidden text gives no hit."""
        labels, internals = self._labels_of(query), self.access.sees_internals
        if labels is None:
            return Hits()
        hashes = filter_tags(query.cwd, query.parent, labels, query.tag)
        wanted = checked_filter(hashes, query.status, roots=query.roots or not internals)
        db, shown = live_sessions_of(self.store).settle(has_more_than_chunks), None if internals else searchable
        return search(db, typed, wanted, query.limit, cursor, None, prefix=prefix, shown=shown)

    def _labels_of(self, query: ListFilter) -> dict[str, str] | None:
        """Return the labels to filter by. A filter on something hidden is refused, since it would test a guess."""
        if query.cwd is not None:
            require_internals(self.access, "a session's cwd")
        return self.labels(query.label)


def same_log(view: SessionView) -> logs.Check:
    """Return a check that the view's id still leads to the log that it reads."""
    return logs.same_log(stored_log_of(view).row, view.id)


def as_of(view: SessionView, at: int) -> SessionView:
    """Return the log that `view` reads as it was at seq `at`, even if its id now names another session."""
    if at > view.last_seq:
        raise InvalidInput(f"session {view.id!r} has no seq {at}: its last is {view.last_seq}.")
    return SessionView(Prefix(stored_log_of(view), at + 1))
