"""The sessions that one open store owns: which they are, and closing them. `going_live.py` opens them.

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

from ...log.errors import SessionBusy, SessionClosed, StorageError, TurnlogError
from ...log.header import check_id
from ...log.repair import Recovery
from ...projections.registry import Registry
from ...runtime.garbage_collection import collecting
from ...runtime.interrupts import Finally, guarded
from ...runtime.late_exits import run_later
from ...runtime.listeners import Listeners
from ...runtime.os_fork import ProcessLock, take_part
from ...runtime.reentry import reentered
from ...runtime.sleepers import Sleepers
from ...runtime.sync_async import Steps, Wait, run
from ...storage import logs
from ...storage.database import Database
from ...storage.stored_log import StoredLog
from ...storage.upgrade import KnownUpgrade
from ..session import Session
from ..write.buffer import WriteBuffer
from ..write.checkpointer import Checkpointer
from ..write.live_history import CachedHistory
from ..write.policy import CachePolicy
from ..write.recorder import Recorder
from ..write.store_listeners import StoreListeners
from ..write.turn_starts import TurnStarts
from ..write.write_behind import AfterOpening, Committer
from .acquisition import Acquisition, current
from .at_exit import close_and_log, cover_worker_exit, open_stores
from .group_commit import has_events, preparing_to_close, settle
from .history_cache import HistoryCache
from .release_retry import ReleaseRetry
from .sub_agents import SubAgents
from .taking import Wanted, claim_for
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
        self.history_cache = HistoryCache()
        self._generation: str | None = None
        """The database's generation when a session was last opened."""
        self.closed = self._has_finished_closing = False
        take_part(self)
        open_stores.add(self)

    def open_buffer(self, stored: StoredLog) -> WriteBuffer:
        """Return a write buffer for a log that this store owns, with every projection brought up to date."""
        checkpointer = Checkpointer(self.registry, self.policy, stored.row.count)
        buffer = WriteBuffer(stored, checkpointer, self.committer.schedule)
        self.registry.drive(buffer.cells, lazily=False)
        checkpointer.note_start(buffer.cells)
        return buffer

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
        id = check_id(wanted.id)
        claim = claim_for(self.db, wanted, self.history_cache.count(id))
        with self._lock:
            if claim is None or self.closed or id in self._opening or id in self.recorders or id in self._draining:
                return False
            is_submitted = self.committer.submit_opening(id, claim, then)
            if is_submitted:  # The try needs this lock to go on, so it finds the reservation.
                self._opening[id] = acquisition
        return is_submitted

    def add(self, buffer: WriteBuffer, recovery: Recovery | None, cached: CachedHistory | None) -> Recorder:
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

    def notice_restore(self, generation: str) -> None:
        """After a restore, release the sessions that this store had open at the backup and has closed since."""
        if self._generation in (None, generation):
            self._generation = generation
            return
        with suppress(StorageError):  # The next opening tries again.
            owner = self.db.owner()
            with self.db.reading() as tx:
                owned = logs.owned_by(tx, owner)
            for id in owned:
                self.release_retry.release_later(id)
            self._generation = generation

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
        if self._has_finished_closing:  # Any write since then has told its own caller that it failed.
            return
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
        self._draining, self.history_cache = {}, HistoryCache()
        self.db.close()
        open_stores.discard(self)
        self._has_finished_closing = True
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
            self.release_retry, self.history_cache = ReleaseRetry(self._release_unless_live), HistoryCache()
            self._generation = None
            self.registry.after_fork()

    def _release_unless_live(self, id: str) -> None:
        """Release a log that a failed open or a restore may have left owned, unless it is live here by now."""
        with suppress(SessionBusy, SessionClosed), self.reserve(id, self.busy):
            self.committer.wait_out_opening(id)
            owner = self.db.owner()
            with self.db.writing(repeatable=True) as tx:
                logs.release_named(tx, id, owner)

    def _forget(self, recorder: Recorder) -> None:
        """Forget a closed session. This can be repeated, and the listeners are told only once."""
        if not recorder.disposed:
            self.history_cache.keep(recorder, self.registry)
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
