"""Logging a title in a session that has no living owner, without repairing it or delivering its inbox."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ...log.admission import Draft
from ...log.errors import TurnlogError
from ...log.events import EVERYTHING
from ...storage import commits, inbox, logs, waiting_titles
from ...storage.stored_log import StoredLog
from ..write.buffer import WriteBuffer
from ..write.delivery import admit_sent_event

if TYPE_CHECKING:
    from .live_sessions import LiveSessions


def append_if_free(live_sessions: "LiveSessions", stored: StoredLog, title: Draft) -> bool:
    """Append a title, and return True, if the log has no living owner and is still as `stored` found it.

    The log is taken and released in one transaction, so nobody who opens it meanwhile finds it busy.
    """
    db, seen, id = stored.db, stored.row, stored.header.id
    if seen.owner is not None:
        with db.reading() as tx:
            if db.is_alive(tx, seen.owner):
                return False
    commit, owner = _commit_of(live_sessions, stored, title), db.owner()
    with db.writing() as tx:
        row = logs.lock_named(db, tx, id, logs.same_log(seen, id))
        if row != seen or (row.owner is not None and db.is_alive(tx, row.owner)):
            return False
        commits.write(db, tx, row.log, logs.acquire(db, tx, id, owner).epoch, commit)
        waiting_titles.drop(tx, row.log)
    return True


def log_waiting_title(live_sessions: "LiveSessions", closed: WriteBuffer) -> None:
    """Log a title that came too late for a session's last step, so that its forks and exports have it."""
    if closed.finished and not closed.lost and any(inbox.is_title(entry.body) for entry in closed.inbox_entries):
        with suppress(TurnlogError):  # The title then stays in the inbox, for the next owner.
            stored = StoredLog.find(live_sessions.db, closed.header.id)
            with stored.db.reading() as tx:
                titles = [body for _, body in inbox.waiting(tx, stored.row.log, 0) if inbox.is_title(body)]
            if titles and not titles[-1].listed:
                append_if_free(live_sessions, stored, admit_sent_event(titles[-1]))


def _commit_of(live_sessions: "LiveSessions", stored: StoredLog, title: Draft) -> commits.Commit:
    """Return the commit that adds a title to a log, leaves its place in the list alone, and releases it."""
    time = None
    if stored.row.state == logs.UNFINISHED:  # Repair takes its time from the last event, to leave the outage out.
        (last,) = stored.events(stored.row.count - 1, stored.row.count, EVERYTHING)
        time = last.time
    buffer = live_sessions.open_buffer(stored)
    try:
        buffer.scheduled = True  # This keeps the background thread away.
        buffer.add(title, time)
        buffer.request(checkpoint=True, close=True)
        commit = buffer.cut(bulk=True)
    finally:
        live_sessions.registry.detach(buffer.cells)
    assert commit is not None
    return commit
