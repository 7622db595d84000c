"""The sessions that one open store owns: opening them, announcing them to listeners, and releasing them.

A store has at most one live session for an id. `reserve` keeps its own threads apart while one of them opens or
deletes a session, and the owner recorded in the log's row keeps other stores out.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ...log.errors import SessionBusy, SessionClosed, SessionExists, SessionNotFound, StorageError, TurnlogError
from ...log.header import SessionHeader, check_id
from ...log.repair import Recovery
from ...projections.registry import Registry
from ...runtime.garbage_collection import collecting
from ...runtime.interrupts import Finally, guarded
from ...runtime.late_exits import run_later
from ...runtime.listeners import Listeners
from ...runtime.os_fork import ProcessLock, take_part
from ...runtime.reentry import reentered
from ...runtime.sleepers import Sleepers
from ...runtime.sync_async import Pause, Preload, Steps, Wait, run
from ...storage import deletion, inbox, logs
from ...storage.database import Database
from ...storage.openings import Claim, Missing, Opened
from ...storage.stored_log import StoredLog
from ...storage.upgrade import KnownUpgrade
from ..read.prefix import Prefix
from ..session import Session, recorder_of
from ..turns.decisions import apply_decisions_on_resume
from ..turns.scope import unless_raising
from ..write.buffer import WriteBuffer
from ..write.checkpointer import Checkpointer
from ..write.delivery import deliver
from ..write.forked_calls import close_for_fork
from ..write.live_history import CachedHistory
from ..write.new_log import NewLog, Seed, append_repair
from ..write.policy import CachePolicy
from ..write.recorder import Recorder
from ..write.store_listeners import StoreListeners
from ..write.turn_starts import TurnStarts
from ..write.write_behind import AfterOpening, Committer
from .acquisition import Acquisition, Try, Wanted, current
from .at_exit import close_and_log, cover_worker_exit, open_stores
from .group_commit import has_events, preparing_to_close, settle
from .history_cache import HistoryCache
from .release_retry import ReleaseRetry
from .sub_agents import SubAgents
from .taking import claim_for, save_new, take
from .titles import log_waiting_title

_POLL = 0.001


class LiveSessions:
    """The state of an open store: its database, its listeners, its committer and its live sessions."""

    _close_lock = ProcessLock(lambda: threading.RLock())

    def __init__(self, db: Database, registry: Registry[Any], policy: CachePolicy) -> None:
        self.db, self.registry, self.policy = db, registry, policy
        self.store_listeners = StoreListeners()
        self.work_listeners = Listeners("submitted work")
        """Workers listen here, so that what this store submits need not wait for their next poll."""
        self.committer, self._turn_starts = Committer(db, self.store_listeners), TurnStarts(db)
        self.outcome_waiters = Sleepers()
        """Those who wait for an outcome, by session id and key. This store's own workers wake them."""
        self.known_upgrade = KnownUpgrade(db)
        self.recorders: dict[str, Recorder] = {}
        """The recorder of each live session, by id, oldest first."""
        self._lock = threading.Lock()
        self._opening: dict[str, object] = {}
        """A token for each id that a thread has reserved."""
        self._draining: dict[str, WriteBuffer] = {}
        """Closed sessions whose last commit has not landed."""
        self.release_retry = ReleaseRetry(self._release_unless_live)
        self._history_cache = HistoryCache()
        self._generation: str | None = None
        """The database's generation when a session was last opened."""
        self.closed = False
        take_part(self)
        open_stores.add(self)

    def open_buffer(self, stored: StoredLog) -> WriteBuffer:
        """Return a write buffer for a log that this store owns, with every projection brought up to date."""
        checkpointer = Checkpointer(self.registry, self.policy, stored.row.count)
        buffer = WriteBuffer(stored, checkpointer, self.committer.schedule)
        self.registry.drive(buffer.cells, lazily=False)
        checkpointer.note_start(buffer.cells)
        return buffer

    def create(
        self,
        header: SessionHeader,
        seed: Seed = (),
        *,
        parent: Prefix | None = None,
        cached: CachedHistory | None = None,
        dated: bool = False,
        keep_pending: bool = False,
    ) -> Session:
        """Create a session from `seed`, or as a fork of `parent`. Call this through `acquiring`.

        `cached` is the parent's history, if that is at hand. With `dated`, the session list shows the session at the
        time of its last event or its header, and not at the present.
        """
        return self._announce(
            self._create(header, seed, parent, cached, dated=dated, keep_pending=keep_pending), undo=self._undo_create
        )

    def resuming(
        self, id: str, check: logs.Check = logs.any_log, *, wait: float = 0, expect_seq: int | None = None
    ) -> Steps[Session]:
        """Take over a stored session and repair it. `check` can refuse its row, before anything is changed."""
        wanted = Wanted(id, expect_seq, check)
        return self.acquiring(lambda: self._announce(self._resume(wanted), Recorder.release), wait, wanted=wanted)

    def adopt(self, opened: Opened, inbox_entries: list[inbox.InboxEntry]) -> Session:
        """Open a log that the caller has reserved and acquired for this store. Call this through `acquiring`."""
        return self._announce(self._open_owned(opened, inbox_entries), Recorder.release)

    def cached_count(self, id: str) -> int:
        """Return how many of a closed session's events this store has the history of."""
        return self._history_cache.count(id)

    def resume_or_create(
        self, header: SessionHeader, expect_seq: int | None, check: logs.Check, *, dated: bool
    ) -> Session:
        """Resume the session that `header` names, unless `check` refuses it, or create it. Use `acquiring`."""
        while True:
            try:
                recorder = self._resume(Wanted(header.id, expect_seq, check))
            except SessionNotFound:
                if expect_seq:
                    raise
            else:
                return self._announce(recorder, undo=Recorder.release)
            try:
                recorder = self._create(header, (), None, None, dated=dated)
            except SessionExists:  # Another writer created it first, so resume that one.
                continue
            return self._announce(recorder, undo=self._undo_create)

    def acquiring(
        self, open: Callable[[], Session], wait: float = 0, *, preload: bool = True, wanted: Wanted | None = None
    ) -> Steps[Session]:
        """Call `open` to get a session, and retry for `wait` seconds while the session has another owner.

        A caller that is cancelled or interrupted is left owning nothing. With `preload`, an async caller also has the
        history read off its event loop. Pass `wanted` if the first thing that `open` does is to resume that session.
        """
        acquisition = Acquisition()
        session: Session | None = None
        deadline, pause = time.monotonic() + wait, 0.002
        try:
            while session is None:
                try:
                    session = yield Try(self, acquisition, open, wanted)
                except SessionBusy:
                    if time.monotonic() >= deadline:
                        raise
                    acquisition.was_busy = True
                    yield Pause(min(pause, max(0.0, deadline - time.monotonic())))
                    pause = min(pause * 1.5, 0.05)
            history = recorder_of(session).history
            if preload and not history.loaded:
                yield Preload(history.catch_up)
        except BaseException as error:
            if acquisition.recorder is not None:
                yield from unless_raising(acquisition.recorder.closing(), error)
            raise
        return session

    @guarded
    def reserve(self, id: str, refusal: Callable[[str], TurnlogError], token: object = None) -> Iterator[None]:
        """Keep this store's other threads away from `id` during the block.

        Raises `refusal(id)` if the session is live here, or stays reserved for longer than the store's timeout.
        A `token` that has reserved the id already passes at once.
        """
        logs.name_of(id)
        cover_worker_exit(os.getpid())
        token, deadline = token or object(), time.monotonic() + self.db.timeout
        with Finally(partial(self.unreserve, id, token)):
            while True:
                with self._lock:
                    if self.closed:
                        raise SessionClosed(f"the store at {self.db.name} is closed. Open it again.")
                    if self._opening.get(id) is token:
                        break
                    self._draining = {key: buffer for key, buffer in self._draining.items() if not buffer.finished}
                    taken = id in self._draining or (id in self.recorders and not self.recorders[id].buffer.lost)
                    if not taken and self._opening.setdefault(id, token) is token:
                        break
                if taken or time.monotonic() >= deadline:
                    raise refusal(id)
                time.sleep(_POLL)  # An interrupt can leave the lock inside a `threading.Event` held.
            yield

    def unreserve(self, id: str, token: object) -> None:
        """End the reservation of `id`, if `token` still has it."""
        if self._opening.get(id) is token:
            del self._opening[id]

    def claim_ahead(self, wanted: Wanted, acquisition: Acquisition, then: AfterOpening) -> bool:
        """Reserve a session for `acquisition`, and have the committer's thread claim it and call `then`.

        This never blocks. If it would have to, it does nothing and returns False.
        """
        # Until a first session has been opened, the store may still have to make its owner's token.
        if self.closed or self._generation is None:
            return False
        id, claim = check_id(wanted.id), self._claim_for(wanted, acquisition)
        with self._lock:
            if claim is None or self.closed or id in self._opening or id in self.recorders or id in self._draining:
                return False
            is_submitted = self.committer.submit_opening(id, claim, then)
            if is_submitted:  # The try needs this lock to go on, so it finds the reservation.
                self._opening[id] = acquisition
        return is_submitted

    def busy(self, id: str, check: logs.Check = logs.any_log) -> SessionBusy:
        """Return the error for a session that this store already owns.

        If `check` refuses the session, its error is raised instead, so that the caller neither learns of the owner
        nor waits for it.
        """
        if (recorder := self.recorders.get(id)) is not None:
            check(recorder.buffer.stored.row)
        return logs.busy(id, self.db.owner())

    def get(self, id: str) -> Session | None:
        """Return the session if it is live in this store."""
        recorder = self.recorders.get(id)
        return None if recorder is None else recorder.session

    def sessions(self) -> list[Session]:
        """Return the live sessions, oldest first."""
        return [recorder.session for recorder in list(self.recorders.values())]

    def unwritten_size(self) -> int:
        """Return roughly how many bytes of events are waiting to be committed, those of closed sessions included."""
        buffers = [recorder.buffer for recorder in list(self.recorders.values())] + list(self._draining.values())
        return sum(buffer.buffered for buffer in buffers if not buffer.finished)

    def stored(self, id: str) -> StoredLog:
        """Return the stored log. A session that is live here is committed first, so its owner reads what it wrote."""
        recorder = self.recorders.get(id) if isinstance(id, str) else None
        if recorder is not None and has_events(recorder.buffer) and not recorder.buffer.finished:
            # The owner gets the failure at its next flush, and what is already stored can still be read.
            with suppress(TurnlogError):
                self.committer.commit(recorder.buffer, recorder.buffer.request())
        return StoredLog.find(self.db, id)

    def settle(self, needed: Callable[[WriteBuffer], bool] = has_events) -> Database:
        """Commit, in one transaction, the live sessions for which that is `needed`, and return the database."""
        settle(self.committer, list(self.recorders.values()), needed)
        return self.db

    def close(self) -> None:
        """Close every session and then the database, and raise the first failure.

        Where waiting could deadlock, as in a listener or a signal handler, another thread does the work.
        """
        if collecting():
            run_later(partial(close_and_log, self))
            return
        in_together = any(each.buffer.held_by == threading.get_ident() for each in list(self.recorders.values()))
        if in_together or reentered(self, self.db, self.committer):
            with suppress(RuntimeError):  # At exit no thread can start, and the exit handler does the work.
                threading.Thread(target=close_and_log, args=(self,), name="turnlog-close", daemon=False).start()
            return
        with self._close_lock:
            self._close()

    def closing(self) -> Steps[None]:
        """Do what `close` does, for an async caller."""
        failures = []
        try:
            # Async flush listeners need the caller's event loop, so they cannot be left to `close` on its thread.
            if self.store_listeners.flush.current:
                failures = yield from preparing_to_close(self.committer, list(self.recorders.values()))
        finally:
            yield Wait(self.close)
        if failures:
            raise failures[0]

    def _close(self) -> None:
        with self._lock:
            self.closed = True
        deadline = time.monotonic() + self.db.timeout
        while self._opening and time.monotonic() < deadline:
            time.sleep(_POLL)
        recorders = list(self.recorders.values())
        draining = [buffer for buffer in self._draining.values() if not buffer.loss_reported]
        failures = run(preparing_to_close(self.committer, recorders))
        work: list[Callable[[], None]] = [partial(self.committer.commit, each, each.request()) for each in draining]
        self.committer.take_along(draining)
        for finish in work + [recorder.session.close for recorder in recorders]:
            try:
                finish()
            except Exception as error:
                failures.append(error)
        self.committer.stop()
        for buffer in self._draining.values():
            buffer.abandon(SessionClosed(f"the store at {self.db.name} is closed."))
        self._draining, self._history_cache = {}, HistoryCache()
        self.db.close()
        open_stores.discard(self)
        if failures:
            raise failures[0]

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        """In a child of `os.fork`, disown the parent's sessions and start afresh."""
        if child:
            for id, recorder in self.recorders.items():
                recorder.disown(SessionClosed(f"session {id!r} belongs to the process that forked this one."))
            self.recorders, self._draining, self._opening = {}, {}, {}
            self._lock, self._turn_starts = threading.Lock(), TurnStarts(self.db)
            self.committer = Committer(self.db, self.store_listeners)
            self.release_retry, self._history_cache = ReleaseRetry(self._release_unless_live), HistoryCache()
            self._generation = None
            self.registry.after_fork()

    def _create(
        self,
        header: SessionHeader,
        seed: Seed,
        parent: Prefix | None,
        cached: CachedHistory | None,
        *,
        dated: bool,
        keep_pending: bool = False,
    ) -> Recorder:
        with self.release_retry.watching(header.id), self.reserve(header.id, logs.exists):
            new = NewLog.begin(self.db, header, self.open_buffer, parent)
            try:
                recovery = None
                if parent is None:
                    new.feed(seed)
                else:
                    recovery = close_for_fork(new.buffer, parent, keep_pending=keep_pending)
                new.finish(release=False, touched=max(header.created_at, new.last_time) if dated else None)
                opened = save_new(self.db, self.committer, new, seed)
            except BaseException:
                new.discard()
                raise
            new.saved(opened.row)
            new.buffer.stored.generation, new.buffer.checkpointer.summary = opened.generation, opened.summary
            self._notice_restore(opened)
            return self._go_live(new.buffer, recovery, cached)

    def _resume(self, wanted: Wanted) -> Recorder:
        """Take ownership of a stored log, repair it, and deliver its inbox. A failure releases it again."""
        id, acquisition = wanted.id, current.get()
        written, acquisition.claimed = acquisition.claimed, None
        with self.release_retry.watching(id), self.reserve(id, partial(self.busy, check=wanted.check), acquisition):
            if written is not None:
                answer = written.checked()
            else:
                claim = self._claim_for(wanted, acquisition)
                answer = None if claim is None else self.committer.open(id, claim)
            if isinstance(answer, Missing):
                raise logs.not_found(id)
            if answer is None:
                return self._open_owned(*take(self.db, wanted))
            return self._open_owned(answer, [], wanted.check)

    def _claim_for(self, wanted: Wanted, acquisition: Acquisition) -> Claim | None:
        # Someone who is waiting for a busy session would otherwise make a commit at each try.
        return None if acquisition.was_busy else claim_for(self.db, wanted, self.cached_count(wanted.id))

    def _open_owned(
        self, opened: Opened, inbox_entries: list[inbox.InboxEntry], check: logs.Check = logs.any_log
    ) -> Recorder:
        """Repair a log that this store has just acquired, and deliver its inbox. A failure releases it again."""
        buffer, row = None, opened.row
        try:
            check(row)
            self._notice_restore(opened)
            stored = StoredLog(self.db, row, generation=opened.generation)
            stored.read_ahead = opened.read_ahead
            buffer = self.open_buffer(stored)
            buffer.checkpointer.summary = opened.summary
            buffer.inbox_entries = inbox_entries.copy()
            recovery = append_repair(buffer, "interrupted")
            apply_decisions_on_resume(buffer)
            for inbox_entry in filter(buffer.holds, inbox_entries):
                deliver(buffer, inbox_entry, buffer.add)
            if buffer.count > row.count or inbox_entries:
                self.committer.commit(buffer, buffer.request(checkpoint=True))
        except BaseException:
            if buffer is not None:
                buffer.abandon(SessionClosed(f"session {buffer.header.id!r} could not be opened."))
            with suppress(StorageError), self.db.writing() as tx:
                logs.release(tx, row)
            raise
        return self._go_live(buffer, recovery, self._history_cache.take(buffer.stored))

    def _notice_restore(self, opened: Opened) -> None:
        """After a restore, release the sessions that this store had open at the backup and has closed since."""
        if self._generation in (None, opened.generation):
            self._generation = opened.generation
            return
        with suppress(StorageError):  # The next opening tries again.
            owner = self.db.owner()
            with self.db.reading() as tx:
                owned = logs.owned_by(tx, owner)
            for id in owned:
                self.release_retry.release_later(id)
            self._generation = opened.generation

    def _release_unless_live(self, id: str) -> None:
        """Release a log that a failed open or a restore may have left owned, unless it is live here by now."""
        with suppress(SessionBusy, SessionClosed), self.reserve(id, self.busy):
            self.committer.wait_out_opening(id)
            owner = self.db.owner()
            with self.db.writing(repeatable=True) as tx:
                logs.release_named(tx, id, owner)

    def _go_live(self, buffer: WriteBuffer, recovery: Recovery | None, cached: CachedHistory | None) -> Recorder:
        """Build the session for a log that this store now owns, and list it as live."""
        recorder = Recorder(
            buffer,
            self.store_listeners,
            self.registry,
            self.committer,
            self._turn_starts,
            self._forget,
            SubAgents(self),
        )
        Session(recorder, recovery)  # The recorder keeps it, as `recorder.session`.
        if cached is not None and buffer.count:
            recorder.history.preload(cached)
        current.get().recorder = recorder
        with self._lock:
            self.recorders[recorder.id] = recorder
        return recorder

    def _announce(self, recorder: Recorder, undo: Callable[[Recorder], None]) -> Session:
        """Tell the `session/created` listeners of a session. If one raises, `undo` takes the session back."""
        try:
            self.registry.attach(recorder.buffer.cells)
            for listener in self.store_listeners.created.current:
                listener(recorder.session)
        except BaseException:
            undo(recorder)
            raise
        return recorder.session

    def _undo_create(self, recorder: Recorder) -> None:
        """Delete a new session that a listener has vetoed."""
        recorder.buffer.abandon(SessionClosed(f"the creation of session {recorder.id!r} was vetoed by a listener."))
        try:
            with self.db.writing() as tx:
                deletion.delete(self.db, tx, recorder.buffer.stored.row.log)
        finally:
            recorder.release()

    def _forget(self, recorder: Recorder) -> None:
        """Forget a closed session. This can be repeated, and the listeners are told only once."""
        if not recorder.disposed:
            self._history_cache.keep(recorder, self.registry)
        with self._lock:
            if self.recorders.get(recorder.id) is recorder:
                del self.recorders[recorder.id]
            if not recorder.buffer.finished:
                self._draining[recorder.id] = recorder.buffer
        self.registry.detach(recorder.buffer.cells)
        recorder.buffer.stored.read_ahead = None  # Its text may be redacted in the store from now on.
        if not recorder.disposed:
            recorder.disposed = True
            if recorder.buffer.lost:  # If a restore took its events, the log is still recorded as this store's.
                self.release_retry.release_later(recorder.id)
            log_waiting_title(self, recorder.buffer)
            self.store_listeners.disposed.notify(recorder.session)
