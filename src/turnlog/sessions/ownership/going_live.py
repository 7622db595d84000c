"""The steps that make a session live, by creating it or by resuming it.

Each reserves the id, takes the log, repairs it, lists the session as live, and tells the listeners. If a step fails,
the log is released. These functions block, and all but `resuming` must be called through `acquisition.acquiring`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ...log.errors import SessionClosed, SessionExists, SessionNotFound, StorageError
from ...log.header import SessionHeader
from ...runtime.sync_async import Steps
from ...storage import deletion, logs
from ...storage.inbox import InboxEntry
from ...storage.openings import Missing, Opened
from ...storage.stored_log import StoredLog
from ..read.prefix import Prefix
from ..session import Session
from ..turns.decisions import apply_decisions_on_resume
from ..write.delivery import deliver
from ..write.forked_calls import close_for_fork
from ..write.live_history import CachedHistory
from ..write.new_log import NewLog, Seed, append_repair
from ..write.recorder import Recorder
from .acquisition import acquiring, current
from .taking import Wanted, claim_for, save_new, take

if TYPE_CHECKING:
    from .live_sessions import LiveSessions


def create(
    live_sessions: "LiveSessions",
    header: SessionHeader,
    seed: Seed = (),
    *,
    parent: Prefix | None = None,
    cached: CachedHistory | None = None,
    dated: bool = False,
    keep_pending: bool = False,
) -> Session:
    """Create a session from `seed`, or as a fork of `parent`.

    `cached` is the parent's history, if that is at hand. With `dated`, the session list shows the session at the
    time of its last event or its header, and not at the present.
    """
    recorder = _create(live_sessions, header, seed, parent, cached, dated=dated, keep_pending=keep_pending)
    return _announce(live_sessions, recorder, undo=_undo_create)


def resuming(live_sessions: "LiveSessions", wanted: Wanted, wait: float = 0) -> Steps[Session]:
    """Take over a stored session and repair it, waiting up to `wait` seconds for another owner to release it."""

    def resume() -> Session:
        return _announce(live_sessions, _resume(live_sessions, wanted), undo=Recorder.release)

    return acquiring(live_sessions, resume, wait, wanted=wanted)


def resume_or_create(
    live_sessions: "LiveSessions", header: SessionHeader, expect_seq: int | None, check: logs.Check, *, dated: bool
) -> Session:
    """Resume the session that `header` names, unless `check` refuses it, or create it."""
    while True:
        try:
            recorder = _resume(live_sessions, Wanted(header.id, expect_seq, check))
        except SessionNotFound:
            if expect_seq:
                raise
        else:
            return _announce(live_sessions, recorder, undo=Recorder.release)
        try:
            recorder = _create(live_sessions, header, (), None, None, dated=dated)
        except SessionExists:  # Another writer created it first, so resume that one.
            continue
        return _announce(live_sessions, recorder, undo=_undo_create)


def adopt(live_sessions: "LiveSessions", opened: Opened, inbox_entries: list[InboxEntry]) -> Session:
    """Open a log that the caller has already reserved and taken for this store."""
    return _announce(live_sessions, _open_owned(live_sessions, opened, inbox_entries), undo=Recorder.release)


def _create(
    live_sessions: "LiveSessions",
    header: SessionHeader,
    seed: Seed,
    parent: Prefix | None,
    cached: CachedHistory | None,
    *,
    dated: bool,
    keep_pending: bool = False,
) -> Recorder:
    with live_sessions.release_retry.watching(header.id), live_sessions.reserve(header.id, logs.exists):
        new = NewLog.begin(live_sessions.db, header, live_sessions.open_buffer, parent)
        try:
            recovery = None
            if parent is None:
                new.feed(seed)
            else:
                recovery = close_for_fork(new.buffer, parent, keep_pending=keep_pending)
            new.finish(release=False, touched=max(header.created_at, new.last_time) if dated else None)
            opened = save_new(live_sessions.db, live_sessions.committer, new, seed)
        except BaseException:
            new.discard()
            raise
        new.saved(opened.row)
        new.buffer.stored.generation, new.buffer.checkpointer.summary = opened.generation, opened.summary
        live_sessions.notice_restore(opened.generation)
        return live_sessions.add(new.buffer, recovery, cached)


def _resume(live_sessions: "LiveSessions", wanted: Wanted) -> Recorder:
    """Take ownership of a stored log, and open it."""
    id, acquisition, db = wanted.id, current.get(), live_sessions.db
    written, acquisition.claimed = acquisition.claimed, None
    refusal = partial(live_sessions.busy, check=wanted.check)
    with live_sessions.release_retry.watching(id), live_sessions.reserve(id, refusal, acquisition):
        answer = None
        if written is not None:
            answer = written.checked()
        elif not acquisition.was_busy and (claim := claim_for(db, wanted, live_sessions.history_cache.count(id))):
            answer = live_sessions.committer.open(id, claim)
        if isinstance(answer, Missing):
            raise logs.not_found(id)
        if answer is None:
            return _open_owned(live_sessions, *take(db, wanted))
        return _open_owned(live_sessions, answer, [], wanted.check)


def _open_owned(
    live_sessions: "LiveSessions", opened: Opened, inbox_entries: list[InboxEntry], check: logs.Check = logs.any_log
) -> Recorder:
    """Repair a log that this store has just taken, and deliver its inbox. A failure releases it again."""
    db, row, buffer = live_sessions.db, opened.row, None
    try:
        check(row)
        live_sessions.notice_restore(opened.generation)
        stored = StoredLog(db, row, generation=opened.generation)
        stored.read_ahead = opened.read_ahead
        buffer = live_sessions.open_buffer(stored)
        buffer.checkpointer.summary = opened.summary
        buffer.inbox_entries = inbox_entries.copy()
        recovery = append_repair(buffer, "interrupted")
        apply_decisions_on_resume(buffer)
        for inbox_entry in filter(buffer.holds, inbox_entries):
            deliver(buffer, inbox_entry, buffer.add)
        if buffer.count > row.count or inbox_entries:
            live_sessions.committer.commit(buffer, buffer.request(checkpoint=True))
    except BaseException:
        if buffer is not None:
            buffer.abandon(SessionClosed(f"session {buffer.header.id!r} could not be opened."))
        with suppress(StorageError), db.writing() as tx:
            logs.release(tx, row)
        raise
    return live_sessions.add(buffer, recovery, live_sessions.history_cache.take(stored))


def _announce(live_sessions: "LiveSessions", recorder: Recorder, undo: Callable[[Recorder], None]) -> Session:
    """Tell the `session/created` listeners of a session. If one raises, `undo` takes the session back."""
    try:
        live_sessions.registry.attach(recorder.buffer.cells)
        for listener in live_sessions.store_listeners.created.current:
            listener(recorder.session)
    except BaseException:
        undo(recorder)
        raise
    return recorder.session


def _undo_create(recorder: Recorder) -> None:
    """Delete a new session that a listener has vetoed."""
    stored = recorder.buffer.stored
    recorder.buffer.abandon(SessionClosed(f"the creation of session {recorder.id!r} was vetoed by a listener."))
    try:
        with stored.db.writing() as tx:
            deletion.delete(stored.db, tx, stored.row.log)
    finally:
        recorder.release()
