"""Loading finished sessions, many to a transaction."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import msgspec

from ...log.arguments import check_kind
from ...log.chunks import Run
from ...log.errors import InvalidInput, SeqMismatch, SessionExists, SessionNotFound, StorageError, TurnlogError
from ...log.header import SessionHeader, checked_text, new_header
from ...storage import deletion, logs, usage_ledger, usage_tables
from ...storage.stored_log import StoredLog
from ...storage.upgrade import upgrade
from ..read.prefix import Prefix
from ..write.new_log import Checked, NewLog, Seed
from .live_sessions import LiveSessions

_BATCH_SESSIONS = 200
_BATCH_SIZE = 8 * 1024 * 1024


@dataclass(frozen=True)
class NewSession:
    """A session to import as it is: with its own times, and with any open turn left for `resume` to repair.

    With `shared`, the session is stored as a fork of its parent in this store. Its inherited events are then the
    parent's, and `events` starts after them. With `raises_version`, the store is first brought to format version 2,
    which shuts out release 0.1. Set it for a sub-agent, which that release would leave behind when it deletes a parent.
    """

    header: SessionHeader
    events: Seed
    shared: bool = False
    raises_version: bool = False


class Imported(msgspec.Struct, frozen=True):
    """The outcome of importing one session.

    `events` is the length of the new log. If `status` is `exists` or `failed`, nothing was changed.
    """

    id: str
    status: Literal["created", "exists", "failed"]
    events: int = 0
    error: str | None = None


def import_sessions(live_sessions: LiveSessions, sessions: Iterable[NewSession]) -> list[Imported]:
    """Store each session whole or not at all, and return their outcomes in order."""
    check_kind("sessions", sessions, Iterable, "an iterable of NewSession")
    with Loader(live_sessions) as loader:
        for session in sessions:
            if not isinstance(session, NewSession) or not isinstance(session.header, SessionHeader):
                raise InvalidInput("import_sessions takes turnlog.NewSession objects, each with a SessionHeader.")
            if session.raises_version:
                upgrade(live_sessions.db)
            loader.add(session.header, partial(NewLog.feed, seed=session.events), shared=session.shared)
    return loader.outcomes


class Loader:
    """A `with` block that saves new logs in batches, one transaction to a batch.

    `outcomes` has one entry for each `add`, and is final after the block. If the block raises, the batches that were
    saved stay, and the last one is dropped.
    """

    def __init__(self, live_sessions: LiveSessions) -> None:
        self.outcomes: list[Imported] = []
        self.listeners = live_sessions.store_listeners
        self._live_sessions = live_sessions
        self._batch: dict[str, tuple[int, NewLog]] = {}
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *exc_info: object) -> None:
        try:
            if raised is None:
                self._save()
        finally:
            for _, new in self._batch.values():
                new.discard()

    def find(self, id: str) -> StoredLog | None:
        """Return the stored log with this id, or None. If it is in the current batch, that is saved first."""
        if id in self._batch:
            self._save()
        try:
            return self._live_sessions.stored(id)
        except SessionNotFound:
            return None

    def save_folder(self, cwd: str | None) -> None:
        """Save the current batch if it holds a session of this folder, so that a list of the folder is complete."""
        if any(new.buffer.header.cwd == cwd for _, new in self._batch.values()):
            self._save()

    def add(self, header: SessionHeader, feed: Callable[[NewLog], None], *, shared: bool = False) -> Imported:
        """Add a new log to the batch, calling `feed` to give it its events. The outcome may change when it is saved."""
        if len(self._batch) >= _BATCH_SESSIONS or self._size >= _BATCH_SIZE:
            self._save()
        try:
            new = self._prepare(header, feed, shared)
        except StorageError:
            raise
        except TurnlogError as error:
            self.outcomes.append(_refusal(header.id, error))
        else:
            self._batch[header.id] = len(self.outcomes), new
            self._size += new.size
            self.outcomes.append(Imported(header.id, "created", new.buffer.count))
        return self.outcomes[-1]

    def extend(self, id: str, count: int, events: Iterable[Checked | Run]) -> int:
        """Append to a stored log of `count` events, with no repair, and return its new length.

        A long addition takes several commits, so a failure can leave the first part of it.
        """
        live_sessions, db = self._live_sessions, self._live_sessions.db
        with live_sessions.reserve(id, live_sessions.busy):
            owner = db.owner()
            with db.writing() as tx:
                row = logs.acquire(db, tx, id, owner, count)
            try:
                new = NewLog.continuing(db, live_sessions.open_buffer(StoredLog(db, row)))
                self._fill(new, partial(NewLog.feed_checked, events=events))
                new.stage()
            except BaseException:
                with suppress(StorageError), db.writing() as tx:
                    logs.release(tx, row)
                raise
        return new.buffer.count

    def replace(self, old: list[logs.LogRow], header: SessionHeader, feed: Callable[[NewLog], None]) -> int:
        """Delete the `old` sessions and store a new one, in one transaction. Return the new log's length.

        Their usage leaves the totals. Nothing changes if one of them is open, or has changed since its row was read.
        """
        live_sessions, db = self._live_sessions, self._live_sessions.db
        ids = [(row.name or b"").decode() for row in old]
        usage_tables.set_up(db)
        with ExitStack() as held:
            for id in ids:
                held.enter_context(live_sessions.reserve(id, live_sessions.busy))
            new, owner = self._prepare(header, feed, shared=False, replacing=True), db.owner()
            try:
                with db.writing() as tx:
                    usage_tables.lock(tx)
                    for id, seen in zip(ids, old, strict=True):
                        row = logs.acquire(db, tx, id, owner, seen.count, logs.same_log(seen, id))
                        if (row.rewrites, row.mail) != (seen.rewrites, seen.mail):
                            raise SeqMismatch(f"someone else changed session {id!r} meanwhile. Import it again.")
                    usage_ledger.withdraw(tx, [row.log for row in old])
                    for row in reversed(old):
                        deletion.delete(db, tx, row.log)
                    new.save(tx)
            except BaseException:
                new.discard()
                raise
        return new.buffer.count

    def _prepare(
        self, given: SessionHeader, feed: Callable[[NewLog], None], shared: bool, replacing: bool = False
    ) -> NewLog:
        header = new_header(
            given.id,
            created_at=given.created_at,
            cwd=given.cwd,
            parent=given.parent_session,
            labels=given.labels,
            inherited_event_count=given.inherited_event_count,
        )
        if header.parent_session is not None and not header.inherited_event_count:
            call = None if given.parent_call is None else checked_text(given.parent_call, "parent_call")
            header = msgspec.structs.replace(header, parent_call=call, empty_fork=given.empty_fork is True)
        if not replacing and self.find(header.id) is not None:
            raise logs.exists(header.id)
        inherited = header.inherited_event_count
        new = NewLog.begin(
            self._live_sessions.db, header, self._live_sessions.open_buffer, self._parent(header) if shared else None
        )
        try:
            self._fill(new, feed)
            if new.buffer.count < inherited:
                raise InvalidInput(f"session {header.id!r} has fewer events than the {inherited} that it inherits.")
        except BaseException:
            new.discard()
            raise
        return new

    def _parent(self, header: SessionHeader) -> Prefix:
        """Return the events of its parent that a shared session inherits."""
        if header.parent_session is None:
            raise InvalidInput(f"session {header.id!r} has no parent to share events with.")
        stored = self.find(header.parent_session)
        if stored is None:
            raise logs.not_found(header.parent_session)
        if stored.row.count < header.inherited_event_count:
            raise InvalidInput(f"session {header.id!r} inherits more events than {stored.header.id!r} has.")
        return Prefix(stored, header.inherited_event_count)

    def _fill(self, new: NewLog, feed: Callable[[NewLog], None]) -> None:
        """Feed a log its events, and prepare its last commit, which leaves it without an owner."""
        try:
            feed(new)
            new.finish(release=True, touched=max(new.buffer.header.created_at, new.last_time))
        finally:
            self._live_sessions.registry.detach(new.buffer.cells)

    def _save(self) -> None:
        refused = []
        if self._batch:
            with self._live_sessions.db.writing() as tx:
                # A fixed order keeps two imports from locking ids crosswise.
                for id, (position, new) in sorted(self._batch.items()):
                    try:
                        new.save(tx)
                    except (SessionExists, SessionNotFound) as error:
                        self.outcomes[position] = _refusal(id, error)
                        refused.append(new)
        self._batch, self._size = {}, 0
        for new in refused:
            new.discard()


def _refusal(id: str, error: TurnlogError) -> Imported:
    return Imported(id, "exists") if isinstance(error, SessionExists) else Imported(id, "failed", error=str(error))
