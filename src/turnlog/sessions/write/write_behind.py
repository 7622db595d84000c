"""Getting events to the disk.

A flush commits on its caller's thread. One background thread commits whatever nobody flushed, and
serves async flushes. Whoever commits takes along every other write buffer that is waiting, so concurrent
flushes share a transaction, though each keeps its own outcome. Sessions that are being opened come along too.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from ...log.errors import InvalidState, OwnershipLost, StorageError, StoreBusy
from ...runtime.os_fork import ProcessLock
from ...runtime.sync_async import Done, Outcome, Wait, finish_together
from ...runtime.wakeup import Wakeup
from ...storage import shared_writes
from ...storage.commits import Addressed
from ...storage.database import Database
from ...storage.openings import Answer, Opening
from .buffer import WriteBuffer
from .store_listeners import StoreListeners

logger = logging.getLogger("turnlog")

WINDOW = 0.04
"""The seconds between the background thread's commits."""
_RETRY_AFTER = 0.5
_IDLE_TICKS = 25
"""The number of windows without work after which the background thread ends."""


class _Request(NamedTuple):
    """An async flush that waits for the background thread."""

    buffer: WriteBuffer
    ticket: int
    done: Done
    deadline: float


class Written(NamedTuple):
    """What came of an opening: its answer, or the failure of its transaction."""

    answer: Answer = None
    failure: StorageError | None = None

    def checked(self) -> Answer:
        """Return the answer, or raise a copy of the failure, which other callers share."""
        if self.failure is not None:
            raise type(self.failure)(*self.failure.args) from self.failure
        return self.answer


AfterOpening: TypeAlias = Callable[[Written], Outcome | None]
"""What the background thread calls once an async opening is written. It must not raise, and may name a task to wake."""


class _Opener:
    """A caller who waits for an opening to be written."""

    def __init__(self, id: str, opening: Opening) -> None:
        self.id, self.opening = id, opening
        self.outcome: Written | None = None
        self.written = Wakeup()


def _waited_too_long(id: str) -> StoreBusy:
    return StoreBusy(f"session {id!r} waited too long for its commit. It is safe to try again.")


class Committer:
    """Writes the commits of all of one store's write buffers."""

    _turn = ProcessLock(lambda: threading.RLock())
    """Held while commits are cut and written, so that threads take turns at that."""
    _lock = ProcessLock(lambda: threading.RLock())

    def __init__(self, db: Database, store_listeners: StoreListeners) -> None:
        self._db, self._store_listeners = db, store_listeners
        self.pid = os.getpid()
        """The process that this serves. A child of `os.fork` gets a committer of its own."""
        self._writing: int | None = None
        """The thread that is cutting and writing."""
        self._wake = Wakeup()
        """Each background thread gets a new one. One from before gevent's patch would stop every greenlet."""
        self._thread: threading.Thread | None = None
        self._stopped = False
        self._scheduled: dict[WriteBuffer, None] = {}
        """The buffers for the background thread's next commit. This and `_waiting` are ordered sets."""
        self._waiting: dict[WriteBuffer, None] = {}
        """The buffers for the next commit, whichever thread makes it."""
        self._requests: list[_Request] = []
        self._openers: dict[_Opener, None] = {}
        """Each stays here until it has its outcome, so that an interrupted commit leaves it for the next."""
        self._submitted: dict[_Opener, AfterOpening] = {}
        self._openers_in_flight: Collection[_Opener] = ()
        self._failing: set[WriteBuffer] = set()
        """The buffers whose background commit has failed. That thread leaves them alone until `_retry_at`."""
        self._retry_at = 0.0

    def schedule(self, buffer: WriteBuffer) -> None:
        """Have the background thread start to commit the buffer within `WINDOW`."""
        with self._lock:
            self._start()  # First, so that an interrupt cannot leave a buffer scheduled with no thread to serve it.
            buffer.scheduled = True
            self._scheduled[buffer] = None

    def take_along(self, buffers: Iterable[WriteBuffer]) -> None:
        """Have the next commit, whoever makes it, include these buffers."""
        with self._lock:
            self._waiting.update(dict.fromkeys(buffers))

    def commit(self, buffer: WriteBuffer, ticket: int) -> None:
        """Commit on this thread until the buffer has reached `ticket`."""
        deadline, ident = time.monotonic() + self._db.timeout, threading.get_ident()
        while not buffer.reached(ticket):
            with self._lock:
                self._waiting[buffer] = None
            if self._writing == ident:
                raise InvalidState(
                    f"session {buffer.header.id!r} cannot be flushed by a signal handler that has interrupted a "
                    "commit. Raise SystemExit there, and the `with` blocks will close it."
                )
            try:
                held_up = self._take_turn(self._db.timeout, lambda: buffer.reached(ticket), {buffer: None})
            except StorageError:
                if buffer.reached(ticket):  # What failed was another session's.
                    return
                raise
            if held_up is None or (buffer in held_up and time.monotonic() >= deadline):
                raise _waited_too_long(buffer.header.id)
            if buffer in held_up:
                time.sleep(WINDOW)  # Let the other sessions commit meanwhile.

    def open(self, id: str, opening: Opening) -> Answer:
        """Write the opening of session `id` in the next transaction, and return its answer.

        If a commit is under way, the background thread makes that transaction, for all who come meanwhile.
        """
        if self._writing == threading.get_ident():  # A signal handler has interrupted a commit.
            return None
        opener, deadline = _Opener(id, opening), time.monotonic() + self._db.timeout
        try:
            with self._lock:
                self._openers[opener] = None
            while opener.outcome is None:
                try:
                    if self._take_turn(0, lambda: opener.outcome is not None, {}) is None:
                        self._wait_for_others(opener, deadline)
                except StorageError:
                    if opener.outcome is None or opener.outcome.failure is not None:  # Otherwise only commits failed.
                        raise
        finally:
            with self._lock:
                self._openers.pop(opener, None)
        return opener.outcome.checked()

    def submit_opening(self, id: str, opening: Opening, then: AfterOpening) -> bool:
        """Have the background thread write an opening, and call `then`. Return False if no thread can start."""
        with self._lock:
            self._start()
            if self._thread is None:
                return False
            opener = _Opener(id, opening)
            self._openers[opener], self._submitted[opener] = None, then
        self._wake.set()
        return True

    def wait_out_opening(self, id: str) -> None:
        """Return once no opening of session `id`, whose caller has given up, can still land."""
        is_in_flight = any(opener.id == id for opener in self._openers_in_flight)
        if is_in_flight and self._take_turn(self._db.timeout, lambda: True, {}) is None:
            raise _waited_too_long(id)

    def lose(self, buffer: WriteBuffer, reason: OwnershipLost) -> None:
        """Stop a buffer whose log this store has deleted. This waits for any commit, which may find that out first."""

        def abandon() -> bool:
            if not buffer.finished:
                with buffer.lock:
                    buffer.abandon(reason)
                if (observer := self._store_listeners.observer) is not None:
                    observer.lost(1)
            return True

        self._take_turn(self._db.timeout, abandon, {})

    def submit(self, buffer: WriteBuffer, ticket: int, done: Done) -> None:
        """Have the background thread commit until the buffer has reached `ticket`, and then call `done`."""
        with self._lock:
            self._start()
            if has_thread := self._thread is not None:
                self._requests.append(_Request(buffer, ticket, done, time.monotonic() + self._db.timeout))
        if not has_thread:  # None can start while the interpreter is exiting, and the caller must not wait for ever.
            self.commit(buffer, ticket)
            done(None, None)
        else:
            self._wake.set()

    def stop(self) -> None:
        """End the background thread, once it has served the flushes that are waiting."""
        with self._lock:
            self._stopped, thread = True, self._thread
        self._wake.set()
        if thread is not None and thread is not threading.current_thread():
            thread.join(2 * self._db.timeout + 1)

    def _start(self) -> None:
        if self._thread is None:
            self._wake = Wakeup()
            # Unless it is a daemon, it keeps `atexit` from running. Once that has begun, no thread can start.
            thread = threading.Thread(target=self._serve, name="turnlog-write-behind", daemon=True)
            with suppress(RuntimeError):
                thread.start()
                self._thread = thread

    def _take_turn(
        self, patience: float, is_done: Callable[[], bool], group: dict[WriteBuffer, None]
    ) -> list[WriteBuffer] | None:
        """Wait for this thread's turn, and then call `_write` unless `is_done`. Return None if `patience` runs out."""
        ident = threading.get_ident()
        try:  # Ctrl-C can strike as `acquire` returns, so the call is inside the `try`.
            if not self._turn.acquire(timeout=patience):
                return None
            self._writing = ident
            return [] if is_done() else self._write(group)
        finally:
            if self._writing == ident:
                self._writing = None
            try:  # noqa: SIM105 - it could also strike while `suppress` is called
                self._turn.release()
            except RuntimeError:
                pass

    def _wait_for_others(self, opener: _Opener, deadline: float) -> None:
        """Give the background thread a while to write an opening."""
        with self._lock:
            if time.monotonic() >= deadline and opener.outcome is None and opener not in self._openers_in_flight:
                del self._openers[opener]
                raise _waited_too_long(opener.id)
            self._start()
        self._wake.set()
        opener.written.wait(WINDOW)

    def _write(self, group: dict[WriteBuffer, None]) -> list[WriteBuffer]:
        """Commit `group`, every waiting buffer and every opening in one transaction.

        Return the buffers that were left out, because their rows are locked or they are inside `together()`.
        """
        with self._lock:
            group, self._waiting = group | self._waiting, {}
            openers = self._openers_in_flight = [opener for opener in self._openers if opener.outcome is None]
        cuts = {
            Addressed(buffer.stored.row.log, buffer.stored.row.epoch, commit, buffer.checkpointer.summary): buffer
            for buffer in group
            if (commit := buffer.cut()) is not None
        }
        if cuts or openers:
            writes = shared_writes.Group(list(cuts), [opener.opening for opener in openers])
            failure = self._write_observed(writes)
            for cut, receipt in writes.receipts.items():
                self._failing.discard(cuts[cut])
                cuts.pop(cut).landed(receipt)
            for opener in openers:
                is_answered = opener.opening in writes.answers
                opener.outcome = Written(writes.answers[opener.opening]) if is_answered else Written(None, failure)
                opener.written.set()
            self._openers_in_flight = ()
            if failure is not None:
                raise failure
        return [*cuts.values(), *(buffer for buffer in group if buffer.held_by is not None)]

    def _write_observed(self, writes: shared_writes.Group) -> StorageError | None:
        """Make the transaction, tell the store's observer how it went, and return why it failed if it did."""
        started, failure = time.perf_counter(), None
        try:
            shared_writes.write(self._db, writes)
        except StorageError as error:
            failure = error
        if (observer := self._store_listeners.observer) is not None:
            observer.committed(time.perf_counter() - started, failure)
            if lost := list(writes.receipts.values()).count(None):
                observer.lost(lost)
        return failure

    def _serve(self) -> None:
        """Run the background thread: serve async flushes at once, and scheduled buffers once in each window."""
        idle, next_tick = 0, time.monotonic() + WINDOW
        while True:
            self._wake.wait(max(0.0, next_tick - time.monotonic()))
            now, due = time.monotonic(), {}
            with self._lock:
                requests, self._requests = self._requests, []
                submitted, self._submitted = self._submitted, {}
                if now >= next_tick:
                    idle = 0 if self._scheduled else idle + 1
                    next_tick = now + WINDOW
                    due = self._take_due(now)
                requests_or_openers = bool(requests or self._openers)
                if not requests_or_openers and (self._stopped or idle >= _IDLE_TICKS):
                    self._thread = None
                    return
            if requests_or_openers or due:
                idle = 0
                self._round(requests, submitted, due)

    def _take_due(self, now: float) -> dict[WriteBuffer, None]:
        """Take the scheduled buffers, apart from those that must wait before their commit is tried again."""
        put_off = self._failing.copy() if now < self._retry_at else ()
        due = {buffer: None for buffer in self._scheduled if buffer not in put_off}
        self._scheduled = {buffer: None for buffer in self._scheduled if buffer in put_off}
        return due

    def _put_off(self, group: Collection[WriteBuffer], failure: Exception) -> None:
        """Note which buffers of a failed background commit are at fault, so that the others carry on as usual."""
        # An error that is not the database's came before anything was sent, and may be any buffer's.
        failed = {buffer for buffer in group if buffer.has_unlanded_commit or not isinstance(failure, StorageError)}
        if not failed <= self._failing:
            logger.error("events could not be written, and are kept for another try: %s", failure)
        self._failing |= failed
        if failed and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_AFTER

    def _round(
        self, requests: list[_Request], submitted: dict[_Opener, AfterOpening], due: dict[WriteBuffer, None]
    ) -> None:
        """Make one background commit, and then answer each request or queue it again."""
        failure: Exception | None = None
        held_up: list[WriteBuffer] = []
        group = due | {request.buffer: None for request in requests}
        with self._turn:
            try:
                held_up = self._write(group)
            except Exception as error:
                failure = error
                self._put_off(group, error)
        for buffer in due:
            with buffer.lock:
                buffer.scheduled = False
                if buffer.has_work:
                    self.schedule(buffer)
        outcomes: list[Outcome] = []
        for buffer, ticket, done, deadline in requests:
            try:
                if buffer.reached(ticket):
                    outcomes.append((done, None, None))
                elif failure is not None:
                    outcomes.append((done, None, failure))
                elif buffer not in held_up:  # What landed was the retry of an earlier commit.
                    self.submit(buffer, ticket, done)
                elif time.monotonic() >= deadline:
                    outcomes.append((done, None, _waited_too_long(buffer.header.id)))
                else:
                    with self._lock:
                        self._requests.append(_Request(buffer, ticket, done, deadline))
            except OwnershipLost as error:
                outcomes.append((done, None, error))
        for opener, then in submitted.items():
            with self._lock:
                del self._openers[opener]
            if (outcome := then(opener.outcome or Written())) is not None:
                outcomes.append(outcome)
        finish_together(outcomes)


class Flush(Wait):
    """The wait for a ticket. Async callers do not need a thread each, so any number can share a commit."""

    def __init__(self, committer: Committer, buffer: WriteBuffer, ticket: int) -> None:
        self._committer, self._buffer, self._ticket = committer, buffer, ticket

    def block(self) -> None:
        self._committer.commit(self._buffer, self._ticket)

    def start(self, done: Done) -> None:
        self._committer.submit(self._buffer, self._ticket, done)
