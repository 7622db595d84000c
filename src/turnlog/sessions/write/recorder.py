"""The path of an event into a live session, and of a flush out of it.

`order` is held from an event's seq to the end of its notifications, so listeners see events in order
and one at a time, whichever threads append them.
"""

import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

from ...log.admission import Draft
from ...log.chunks import BlockKey
from ...log.errors import (
    InvalidEvent,
    InvalidState,
    OwnershipLost,
    SessionBusy,
    StorageError,
    TurnlogError,
)
from ...log.event_types import CHUNK, EDIT_TYPES
from ...log.events import Event
from ...log.tokens import estimate_tokens
from ...log.values import freeze
from ...projections.registry import Registry
from ...projections.snapshot import Change
from ...runtime.interrupts import Finally, guarded, reraise_interrupt
from ...runtime.reentry import from_a_listener, notifying
from ...runtime.sync_async import Await, Steps, Wait, run
from ...storage.inbox import InboxEntry
from ...storage.inbox_counters import Counter
from .buffer import WriteBuffer
from .live_history import LiveHistory
from .store_listeners import StoreListeners
from .turn_starts import ReadCounter, TurnStarts
from .write_behind import Committer, Flush

if TYPE_CHECKING:
    from ..ownership.sub_agents import SubAgents
    from ..session import Session
    from ..turns.turn_state import TurnState


class Recorder:
    """The machinery behind one `Session`: it appends, notifies listeners, flushes and releases.

    Users reach it only through `Session` and its turns. `on_closed` is called after each `release`.
    """

    session: "Session"
    """What listeners are given. The session sets this as it is constructed."""

    def __init__(
        self,
        buffer: WriteBuffer,
        store_listeners: StoreListeners,
        registry: Registry[Any],
        committer: Committer,
        turn_starts: TurnStarts,
        on_closed: Callable[["Recorder"], None],
        sub_agents: "SubAgents",
    ) -> None:
        self.buffer, self.store_listeners, self.committer = buffer, store_listeners, committer
        self.history = LiveHistory(buffer)
        self.lock = threading.RLock()
        self.notifying = False
        """Whether an append is running its projections and listeners, which must not append in turn."""
        self.disposed = False
        """Whether the `session/disposed` listeners have been told."""
        self.abort_turn: Callable[[], None] | None = None
        """Ends the turn whose block is open, if there is one."""
        self.runs_submission = False
        """Whether a worker has the session, to run its current submission."""
        self.sub_agents = sub_agents
        self.latest_turn: TurnState | None = None
        self.parent_turn: TurnState | None = None
        """In a sub-agent, this is the parent's turn that opened it."""
        self._registry, self._turn_starts, self._on_closed = registry, turn_starts, on_closed
        self._close_after_append = False
        self._no_work_up_to = 0
        """The inbox's counter when the session was last seen to have no unfinished submission."""
        self._release_lock = threading.RLock()

    @property
    def id(self) -> str:
        return self.buffer.header.id

    @property
    def order(self) -> AbstractContextManager[object]:
        """The lock that keeps appends in order. Inside a listener, it is taken in a way that cannot deadlock."""
        if notifying and threading.get_ident() in notifying:
            return from_a_listener(self.lock, self.id)
        return self.lock

    def append(self, draft: Draft, *, inbox_entry: InboxEntry | None = None, at: int | None = None) -> Event[Any]:
        """Append a validated event, and tell the listeners.

        `inbox_entry` is the entry that the event delivers, if any. `at` is the event's time, if that is not now.
        """
        with self.order:
            if self.notifying:
                raise InvalidState(
                    f"session {self.id!r} cannot be appended to by its own listener or projection. "
                    "Queue the event, and append it afterwards."
                )
            if draft.type in EDIT_TYPES:
                draft = self._checked_edit(draft)
            listeners = self.store_listeners.event.current
            self.notifying = True
            try:
                event, changes = self.buffer.add(draft, at, watched=self._registry.watched, inbox_entry=inbox_entry)
                if draft.type in EDIT_TYPES:
                    self.history.catch_up()  # That frees what the edit removed, and may write an index.
                if changes or listeners:
                    self._notify(event, changes, listeners)
                if at is None and (observer := self.store_listeners.observer) is not None:
                    observer.appended(self, event)
            finally:
                self.notifying = False
        if self._close_after_append:
            self._close_after_append = False
            self.session.close()
        return event

    def record(self, event_type: str, data: dict[str, Any], size: int = 0) -> Event[Any]:
        """Append an event whose data turnlog built from values that were already validated."""
        return self.append(Draft(event_type, freeze(data), size, {}))

    def chunk(self, key: BlockKey, delta: str) -> None:
        """Append one streamed delta. Unless a listener or a projection needs it, no `Event` is built."""
        if self.notifying or self.store_listeners.event.current or not self.buffer.extend_run(key, delta):
            self.append(Draft(CHUNK, key.chunk(delta), len(delta), {}))

    def checking_not_queued(self) -> Steps[int | None]:
        """Raise `SessionBusy` if the session has unfinished submissions, and otherwise return its inbox's counter.

        If the store is down this returns None, so that the caller goes ahead and its events are not lost.
        """
        counter: Counter | None = yield ReadCounter(self._turn_starts, self.buffer.stored.row.log)
        if counter is not None and counter.has_work:
            raise SessionBusy(
                f"session {self.id!r} has submitted work that is not finished, so a prompt, a turn or a rewind by "
                "hand would get in its way. Use store.submit(), wait for the outcome, or end it with store.cancel()."
            )
        return None if counter is None else counter.mail

    def check_not_in_the_way(self) -> None:
        """Outside a turn, raise `SessionBusy` if submitted work is unfinished. It reads only if the inbox has changed.

        Work that this session has not heard of yet has not started, so an append simply comes before it.
        """
        number = self.buffer.inbox_number
        if number > self._no_work_up_to and self._is_outside_turns:
            self.buffer.check_open()
            self._no_work_up_to = run(self.checking_not_queued()) or 0

    @property
    def _is_outside_turns(self) -> bool:
        return not self.runs_submission and self.abort_turn is None

    def flushing(self) -> Steps[None]:
        """Commit, run every `session/flush` listener, and then raise the first failure."""
        failures: list[Exception] = []
        try:
            yield Flush(self.committer, self.buffer, self.buffer.request())
        except Exception as error:
            reraise_interrupt(error)
            failures.append(error)
        for listener in self.store_listeners.flush.current:
            try:
                result = yield Wait(partial(listener, self.session), "listeners")
                if inspect.isawaitable(result):
                    yield Await(result)
            except Exception as error:
                reraise_interrupt(error)
                failures.append(error)
        if failures:
            raise failures[0]

    @property
    def has_flush_listeners(self) -> bool:
        """Whether closing has to run `session/flush` listeners first."""
        return bool(self.store_listeners.flush.current) and self.buffer.refusal is None

    def abort_open_turn(self) -> None:
        """End the turn whose block is open, if there is one, as aborted."""
        with self.order:
            if self.abort_turn is not None:
                self.abort_turn()

    def closing(self) -> Steps[None]:
        """Abort any open turn, run the flush listeners, and release the session.

        If one of the session's own listeners asks for this, it is done when the current append has ended.
        """
        with self.order:
            if self.notifying:
                self._close_after_append = True
                return
            self.abort_open_turn()
        try:
            if self.has_flush_listeners:
                yield from self.flushing()
        finally:
            yield from self._releasing()

    def release(self) -> None:
        """Make the last commit, which gives up ownership, and then call `on_closed`. This can be repeated.

        If the commit fails, this raises, and the background thread keeps trying it.
        """
        run(self._releasing())

    def _releasing(self) -> Steps[None]:
        buffer = self.buffer
        with self.order:
            # A loss that an append or a flush has already reported is not reported again.
            known_lost = buffer.loss_reported or buffer.inherited
            ticket = buffer.request(close=True)
        try:
            if not known_lost and not buffer.reached(ticket):
                yield Flush(self.committer, buffer, ticket)
        finally:
            # Only a listener, or a title that is left in the inbox, can make the rest wait.
            if self.store_listeners.disposed.current or buffer.inbox_entries:
                yield Wait(self._finish_release)
            else:
                self._finish_release()

    def _finish_release(self) -> None:
        with self._release_lock:
            if not self.buffer.finished:
                self.committer.schedule(self.buffer)
            if not self.buffer.inherited:
                self._on_closed(self)

    @guarded
    def reopening(self) -> Iterator[None]:
        """Accept appends to the closed session during the block, and then store them in one closing commit."""
        # A forked child has its parent's epoch, so a commit by either would pass for a retry of the other's.
        if self.committer.pid != os.getpid():
            raise self._cannot_reopen()
        with self.order:
            if not self._can_reopen():
                raise self._cannot_reopen()
            with Finally(self._close_again):
                self.buffer.reopen()
                yield

    def _close_again(self) -> None:
        self.buffer.end_reopening()
        try:
            self.release()
        except OwnershipLost as error:
            if not self.buffer.lost_in_doubt:
                raise
            # `OwnershipLost` would tell the caller that nothing was stored, and to do the work again.
            raise StorageError(
                f"a commit to session {self.id!r} may have landed before another writer took the session. "
                "Look before you repeat it."
            ) from error

    def _cannot_reopen(self) -> OwnershipLost:
        return OwnershipLost(f"session {self.id!r} cannot be reopened as it is. Open it through the store.")

    def _can_reopen(self) -> bool:
        """Return whether the session closed cleanly, and opening it would do no more than take it.

        Listeners rule it out too, since they would hear of events that may never be stored.
        """
        buffer, listeners = self.buffer, self.store_listeners
        is_heard = any(
            each.current for each in (listeners.created, listeners.event, listeners.flush, listeners.disposed)
        )
        has_chores = buffer.open_state.unfinished or buffer.open_state.undecided or buffer.inbox_entries
        is_closed = buffer.finished and buffer.durable == buffer.count and not (buffer.lost or buffer.inherited)
        has_all_projections = buffer.cells.driven() == list(self._registry.table.projections.values())
        return is_closed and has_all_projections and not (is_heard or self._registry.watched or has_chores)

    def disown(self, reason: TurnlogError) -> None:
        """In a child of `os.fork`, refuse every write with `reason`, since the parent is still the owner.

        The locks are replaced, because the threads that held them do not exist in the child.
        """
        buffer = self.buffer
        buffer.lock = buffer.cells.lock = threading.RLock()
        self.lock, self.history.lock, self._release_lock = threading.RLock(), threading.RLock(), threading.RLock()
        self.notifying, buffer.inherited = False, True
        buffer.abandon(reason)

    def _notify(self, event: Event[Any], changes: tuple[Change, ...], listeners: tuple[Any, ...]) -> None:
        """Run the listeners, noting meanwhile that this thread holds the session's lock on their behalf."""
        thread = threading.get_ident()
        outer = notifying.get(thread, ())
        try:
            notifying[thread] = (*outer, self.lock)
            if changes:
                self._registry.publish(self.session, changes, event.seq)
            self.store_listeners.event.notify(self.session, event, listeners=listeners)
        finally:
            if outer:
                notifying[thread] = outer
            else:
                notifying.pop(thread, None)

    def _checked_edit(self, draft: Draft) -> Draft:
        """Return a history edit with its `tokenDelta`. Raise `InvalidEvent` if it does not apply."""
        self.buffer.check_open()
        if draft.type == "history/rewind" and self._is_outside_turns:
            run(self.checking_not_queued())
        with self.history.current() as history:
            try:
                span, added = history.plan(Event(draft.type, self.buffer.count, 0, draft.data))
            except InvalidEvent as error:
                raise InvalidEvent(f"session {self.id!r} was not edited: {error}") from None
            return draft.measured(estimate_tokens(added) - estimate_tokens(history.messages[span]))
