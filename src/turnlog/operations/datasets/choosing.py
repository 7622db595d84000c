"""Choosing the sessions of an export.

They are walked in the order of their creation, which no write changes. A list's order would lose a session that is
updated during the walk.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import get_args

from ...log.errors import InvalidInput, SessionNotFound
from ...log.header import MAX_TIME, checked_tags
from ...sessions.read.pages import filter_tags
from ...sessions.read.views import SessionView, stored_log_of
from ...storage import logs, sub_agents
from ...storage.confirmation import really_has
from ...storage.logs import LogRow
from ...storage.session_list import Status
from ...storage.store_scans import Progress, SessionScan, id_of
from ...store.store import SessionStore, live_sessions_of

_END_OF_TIME = MAX_TIME * 1000


@dataclass(frozen=True, kw_only=True)
class SessionFilter:
    """The sessions that match every field given. With none, that is all of them.

    `since` and `until` bound the time of a session's last update, and are both included. A date is a whole local day.
    """

    labels: Mapping[str, str] | None = None
    tags: Iterable[str] | None = None
    status: Status | None = None
    since: date | None = None
    until: date | None = None

    def __post_init__(self) -> None:
        if self.tags is not None:  # An iterator would be empty the second time, and so match every session.
            object.__setattr__(self, "tags", tuple(sorted(checked_tags(self.tags, "tags"))))
        if self.status is not None and self.status not in get_args(Status):
            raise InvalidInput(f"{self.status!r} is not a status. Use one of {', '.join(get_args(Status))}.")
        first, last = _span(self)
        if first > last:
            raise InvalidInput(f"since, {self.since}, is after until, {self.until}.")


def _span(wanted: SessionFilter) -> tuple[int, int]:
    """Return the first and last times that a filter allows, in microseconds since 1970."""
    first = 0 if wanted.since is None else _microseconds("since", wanted.since, time.min)
    return first, _END_OF_TIME if wanted.until is None else _microseconds("until", wanted.until, time.max)


def _microseconds(name: str, moment: date, time_of_day: time) -> int:
    if not isinstance(moment, date):
        raise InvalidInput(f"{name} must be a datetime.date or a datetime.datetime, not {type(moment).__name__}.")
    if not 1970 < moment.year < 3000:  # Not every system can convert local times outside these years.
        return 0 if moment.year <= 1970 else _END_OF_TIME
    exact = moment if isinstance(moment, datetime) else datetime.combine(moment, time_of_day)
    return round(exact.timestamp() * 1_000_000)


class Chosen:
    """The sessions that a filter matches, each with its sub-agents, and none of them twice."""

    def __init__(self, store: SessionStore, wanted: SessionFilter) -> None:
        self._tags = filter_tags(None, None, wanted.labels, wanted.tags)
        self._store, self._status = store, wanted.status
        self._db = live_sessions_of(store).settle()
        self._scan = SessionScan(self._db, self._tags, *_span(wanted))

    def families(self, progress: Progress | None) -> Iterator[list[SessionView]]:
        """Yield each session followed by its sub-agents, oldest first. One that is deleted meanwhile is left out."""
        taken: set[int] = set()  # These are the sub-agents that the scan has yet to pass.
        total = self._scan.total
        for done, row in enumerate(self._scan):
            if progress:
                progress(min(done, total), total)
            if row.log in taken:
                taken.remove(row.log)
            elif (view := self._matching_view(row)) is not None and not self._comes_with_a_later_parent(row):
                family = family_of(self._store, view)
                taken.update(log for each in family if (log := stored_log_of(each).row.log) > row.log)
                yield family
        if progress:
            progress(total, total)

    def _matching_view(self, row: LogRow) -> SessionView | None:
        view = _view_of(self._store, row)
        if view is None or not really_has(self._db, row, self._tags):
            return None
        return view if self._status in (None, view.status) else None

    def _comes_with_a_later_parent(self, row: LogRow) -> bool:
        """Return whether a chosen session that was stored after this one, as by an import, has it as a sub-agent."""
        seen, child = {row.log}, row
        while (parent := _parent_of(self._store, child)) is not None and parent.log not in seen:
            if parent.log > row.log and self._scan.includes(parent) and self._matching_view(parent) is not None:
                return True
            seen.add(parent.log)
            child = parent
        return False


def family_of(store: SessionStore, view: SessionView) -> list[SessionView]:
    """Return a session, and then its sub-agents at every depth, imported ones included."""
    rows = sub_agents.descendants(live_sessions_of(store).db.query, stored_log_of(view).row, _works_for)
    return [view, *(child for row in rows if (child := _view_of(store, row)) is not None)]


def _works_for(child: LogRow, parent: LogRow) -> bool:
    """Return whether a session that names `parent` is its sub-agent, and certainly belongs to the same user.

    An imported session can name any id, so the child must have every label of the parent.
    """
    header, theirs = logs.unpack_header(child.header), logs.unpack_header(parent.header).labels
    if header.is_root or not theirs.items() <= header.labels.items():
        return False
    return header.labels.keys() - theirs.keys() <= {"origin"}


def _parent_of(store: SessionStore, child: LogRow) -> LogRow | None:
    id = logs.unpack_header(child.header).parent_session
    try:
        parent = None if id is None else logs.find(live_sessions_of(store).db, id)
    except SessionNotFound:
        return None
    return parent if parent is not None and _works_for(child, parent) else None


def _view_of(store: SessionStore, row: LogRow) -> SessionView | None:
    """Return the view of a row's session, or None if it is gone. Its id may be another user's by now."""
    try:
        view = store.read(id_of(row))
    except SessionNotFound:
        return None
    return view if stored_log_of(view).row.is_same_log(row) else None
