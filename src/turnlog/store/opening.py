"""Turning the arguments of `create`, `resume`, `open_session`, `fork` and `read` into a session or a view.

A function that returns `Steps` serves both the sync and the async method.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial

from msgspec.structs import replace

from ..log.arguments import check_kind, checked_seconds
from ..log.errors import InvalidInput, SessionNotFound
from ..log.event_types import SessionTitle
from ..log.events import now_ms
from ..log.header import SessionHeader, checked_labels, new_header
from ..runtime.sync_async import Steps
from ..sessions.ownership import going_live
from ..sessions.ownership.acquisition import acquiring
from ..sessions.ownership.group_commit import has_events
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.ownership.taking import Wanted
from ..sessions.read.pages import SessionRow
from ..sessions.read.prefix import Prefix
from ..sessions.read.views import Reader, SessionView, stored_log_of
from ..sessions.session import Session, recorder_of
from ..sessions.write.new_log import Seed
from ..storage import logs
from ..storage.log_ends import logs_with_ends
from ..storage.standing import Standing, standing_of
from ..storage.stored_log import StoredLog

Path = str | os.PathLike[str]
Labels = Mapping[str, str]


def creating(
    live_sessions: LiveSessions,
    id: str | None,
    seed: Seed,
    cwd: Path | None,
    parent: str | None,
    labels: Labels | None,
    created_at: int | None,
) -> Steps[Session]:
    """Create a session. With a `parent`, the whole seed counts as inherited."""

    def create() -> Session:
        check_kind("seed", seed, Iterable, "an iterable of events")
        events, inherited = seed, 0
        if parent is not None:
            sized = seed if isinstance(seed, Sized) else list(seed)
            events, inherited = sized, len(sized)
        header = _header(_id_or_new(id), cwd, parent, labels, created_at, inherited)
        header = _with_parents_labels(live_sessions, header)
        return going_live.create(live_sessions, header, events, dated=created_at is not None)

    return acquiring(live_sessions, create)


def resuming(
    live_sessions: LiveSessions, id: str, wait: float, expect_seq: int | None, labels: Labels | None
) -> Steps[Session]:
    """Resume a session, unless it has another value for one of `labels`."""
    return going_live.resuming(
        live_sessions, Wanted(id, expect_seq, label_check(labels)), checked_seconds("wait", wait)
    )


def opener(
    live_sessions: LiveSessions,
    id: str,
    wait: float,
    expect_seq: int | None,
    cwd: Path | None,
    parent: str | None,
    labels: Labels | None,
    created_at: int | None,
) -> Callable[[], Steps[Session]]:
    """Check the arguments of `open_session` now, and return a function that resumes or creates the session later."""
    header = _header(id, cwd, parent, labels, created_at)

    def resume_or_create() -> Session:
        new = _with_parents_labels(live_sessions, header)
        return going_live.resume_or_create(
            live_sessions, new, expect_seq, logs.labelled(new.labels), dated=created_at is not None
        )

    # A parent's labels have to be read first.
    wanted = Wanted(header.id, expect_seq, logs.labelled(header.labels)) if parent is None else None
    return partial(acquiring, live_sessions, resume_or_create, checked_seconds("wait", wait), wanted=wanted)


def forking(
    live_sessions: LiveSessions,
    source: Reader | str,
    at: int | None,
    id: str | None,
    labels: Labels | None,
    keep_pending: bool,
) -> Steps[Session]:
    """Create a session that shares the events of `source` through seq `at`."""
    return acquiring(live_sessions, partial(_fork, live_sessions, source, at, id, labels, keep_pending), preload=False)


def read(live_sessions: LiveSessions, id: str, at: int | None, labels: Labels | None) -> SessionView:
    """Return a view of a stored session through seq `at`, unless it has another value for one of `labels`."""
    check = label_check(labels)
    stored = live_sessions.stored(id)
    check(stored.row)
    row, standing = standing_of(stored.db, stored.row)
    if row != stored.row:
        stored = StoredLog(stored.db, row, generation=stored.generation)
    prefix = _prefix(stored, row.count, at)
    return SessionView(prefix, standing if prefix.count == row.count else Standing(None, standing.tags))


def read_many(live_sessions: LiveSessions, rows: Sequence[SessionRow]) -> Iterator[SessionView]:
    """Yield a view of each listed session that still exists, in order, with its newest events at hand.

    Its status and tags are those that were listed. An id that has since gone to other labels is left out.
    """
    listed = {row.id: row for row in rows}
    db = live_sessions.settle(lambda buffer: buffer.header.id in listed and has_events(buffer))
    for stored, title in logs_with_ends(db, list(listed)):
        row = listed[stored.header.id]
        if row.header.labels.items() <= stored.header.labels.items():
            yield SessionView(Prefix(stored, stored.row.count), Standing(row.status, row.tags, title))


def label_check(labels: Labels | None) -> logs.Check:
    """Return a check that refuses a log with another value for one of `labels`."""
    return logs.labelled(checked_labels(labels))


def path_text(path: Path | None) -> str | None:
    """Return a path object as a string. Anything else is passed on, for the header's checks to judge."""
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _fork(
    live_sessions: LiveSessions,
    source: Reader | str,
    at: int | None,
    id: str | None,
    labels: Labels | None,
    keep_pending: bool,
) -> Session:
    check_kind("keep_pending", keep_pending, bool, "True or False")
    if isinstance(source, str):
        source = live_sessions.get(source) or source
    if isinstance(source, str):
        stored = live_sessions.stored(source)
        count = stored.row.count
    elif isinstance(source, Reader):
        seen = source.seq
        stored = _durable_log(live_sessions, source)
        count = min(seen, stored.row.count)
    else:
        raise InvalidInput(f"fork takes a session, a view or an id, not {type(source).__name__}.")
    parent = _prefix(stored, count, at)
    labels = stored.header.labels if labels is None else labels
    header = _header(_id_or_new(id), stored.header.cwd, stored.header.id, labels, None, parent.count)
    header, cached = replace(header, empty_fork=parent.count == 0), None
    if isinstance(source, Session) and source.incarnation == stored.incarnation:
        cached = recorder_of(source).history.export(parent.count)
    title = _waiting_title(stored) if parent.count == stored.row.count else None
    fork = going_live.create(live_sessions, header, parent=parent, cached=cached, keep_pending=keep_pending)
    if title is not None:
        fork.append(SessionTitle(title))
    return fork


def _waiting_title(stored: StoredLog) -> str | None:
    """Return the title that a session shows although its owner has not logged it yet, if there is one."""
    return standing_of(stored.db, stored.row)[1].title if stored.row.mail else None


def _durable_log(live_sessions: LiveSessions, source: Reader) -> StoredLog:
    """Return the stored log of a session or a view, having committed every event that it has now."""
    if isinstance(source, Session):
        recorder = recorder_of(source)
        recorder.committer.commit(recorder.buffer, recorder.buffer.request())
    stored = StoredLog.find(live_sessions.db, source.id)
    # The id may have been deleted and used again since, or `source` may belong to another store.
    if (stored.row.log, stored.header) != (stored_log_of(source).row.log, source.header):
        raise logs.not_found(source.id)
    return stored


def _prefix(stored: StoredLog, count: int, at: int | None) -> Prefix:
    """Return a log's first `count` events, or those of them through seq `at`."""
    if at is not None and (type(at) is not int or not -1 <= at < count):
        raise InvalidInput(f"session {stored.header.id!r} has no seq {at!r}: its last is {count - 1}.")
    return Prefix(stored, count if at is None else at + 1)


def _header(
    id: str, cwd: Path | None, parent: str | None, labels: Labels | None, created_at: int | None, inherited: int = 0
) -> SessionHeader:
    created_at = now_ms() if created_at is None else created_at
    return new_header(
        id, created_at=created_at, cwd=path_text(cwd), parent=parent, labels=labels, inherited_event_count=inherited
    )


def _with_parents_labels(live_sessions: LiveSessions, header: SessionHeader) -> SessionHeader:
    """Give a new session those labels of its parent that it lacks, so that it is billed and erased with its user."""
    if header.parent_session is None:
        return header
    try:
        parent = logs.unpack_header(logs.find(live_sessions.db, header.parent_session).header)
    except SessionNotFound:  # The parent may be in another store.
        return header
    return replace(header, labels=checked_labels({**parent.labels, **header.labels}))


def _id_or_new(id: str | None) -> str:
    return os.urandom(12).hex() if id is None else id
