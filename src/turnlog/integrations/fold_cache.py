"""Caches each conversation in its framework's form, as a fold of the log that is checked at every use.

Frameworks never close a session, so an adapter owns one only for a write or a run. A cached fold is never ahead of
the stored log: it is locked from a write's first event until that write is durable, and dropped if the write fails.
"""

import asyncio
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from ..log.errors import OwnershipLost, SessionBusy, SessionNotFound
from ..log.events import Event
from ..log.header import SessionHeader
from ..log.values import to_json
from ..runtime.sync_async import twin
from ..sessions.read.pages import SessionRow
from ..sessions.read.views import SessionView
from ..sessions.session import Session
from ..store.store import SessionStore

_READ_AT_ONCE = 128
MAX_CONVERSATIONS = 256
MAX_BYTES = 64 * 1024 * 1024
"""The most JSON cached for each store and framework. The conversation used last is kept whatever its size."""

T = TypeVar("T")


class Fold(Protocol):
    """A fold is mutable state that is built with no arguments, and given each event of its `types` once, in order.

    A fold with `lazy = True` is given only the events after its first use, reads earlier ones for itself, and
    counts its own bytes in `size`. One with `frozen = False` takes copies of what it keeps, so the events' data may
    be plain dicts and lists.
    """

    @property
    def types(self) -> Collection[str]: ...

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None: ...


F = TypeVar("F", bound=Fold)


class _Entry(Generic[F]):
    """One conversation's fold, with its lock and the number of events that it has seen."""

    def __init__(self, fold: type[F]) -> None:
        self.lock = threading.RLock()
        self._fold, self._lazy, self._frozen = fold, getattr(fold, "lazy", False), getattr(fold, "frozen", True)
        self.counted_size = 0
        """Its share of the cache's running total."""
        self.reset()

    def reset(self, incarnation: str | None = None) -> None:
        self.state = self._fold()
        self.incarnation = incarnation
        self.seq = 0
        self._bytes_folded = 0
        self.closed: Session | None = None
        """The session that the last write closed."""
        self.seen: tuple[tuple[str, int], Any] | None = None
        """The incarnation and the length at which `read_listed` last read the session, and what it made of it."""

    @property
    def size(self) -> int:
        size: int = getattr(self.state, "size", 0) if self._lazy else self._bytes_folded
        return size

    def catch_up(self, source: Session | SessionView) -> F:
        """Apply the events that the fold has not seen, and return it. It starts again if the log was replaced."""

        def blob(digest: str) -> bytes:
            body = source.blob(digest)
            self._bytes_folded += len(body)
            return body

        stop = source.seq
        if source.incarnation != self.incarnation or stop < self.seq:
            self.reset(source.incarnation)
            self.seq = stop if self._lazy else 0
        if stop > self.seq:
            with self.dropped_on_failure():
                for event in source.events.select(*self.state.types, start=self.seq, stop=stop, frozen=self._frozen):
                    self.state.apply(event, blob)
                    if not self._lazy:
                        self._bytes_folded += len(to_json(event.data))
            self.seq = stop
        return self.state

    def change_again(self, closed: Session, change: Callable[[Session, F], T]) -> T:
        """Call `change` with a closed session reopened. The fold is kept if the session refuses to reopen."""
        with ExitStack() as dropping, closed.reopened():
            dropping.enter_context(self.dropped_on_failure())
            result = change(closed, self.state)
            self.catch_up(closed)
        self.closed = closed
        return result

    @contextmanager
    def dropped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.reset()
            raise


class _Cache:
    """The folds of one store and framework, least recently used first."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[str, _Entry[Any]] = OrderedDict()
        self._evicted: weakref.WeakValueDictionary[str, _Entry[Any]] = weakref.WeakValueDictionary()
        """An evicted entry lives on while a block uses it, so that no conversation has two locks or two folds."""
        self._size = 0

    @contextmanager
    def locked(self, id: str, fold: type[F]) -> Iterator[_Entry[F]]:
        """Lock a conversation's entry for the block, and afterwards evict others if the cache is too large."""
        with self._lock:
            if (entry := self._entries.get(id)) is None:
                entry = self._entries[id] = self._evicted.get(id) or _Entry(fold)
            self._entries.move_to_end(id)
        with entry.lock:
            try:
                yield entry
            finally:
                if entry.size != entry.counted_size or len(self._entries) > MAX_CONVERSATIONS:
                    self._trim(id, entry)

    def _trim(self, id: str, used: _Entry[Any]) -> None:
        with self._lock:
            if self._entries.get(id) is used:
                size = used.size
                self._size, used.counted_size = self._size + size - used.counted_size, size
            while len(self._entries) > MAX_CONVERSATIONS or (self._size > MAX_BYTES and len(self._entries) > 1):
                oldest, entry = self._entries.popitem(last=False)
                self._evicted[oldest] = entry
                self._size, entry.counted_size = self._size - entry.counted_size, 0


# The caches are kept by store, because an application may well make a new adapter for every request.
_caches: "weakref.WeakKeyDictionary[SessionStore, dict[type, _Cache]]" = weakref.WeakKeyDictionary()


def _clear_caches() -> None:
    """Empty every cache in a forked child.

    A thread that no longer exists may hold a fold's lock, with the fold half updated. And a lock that was made
    before gevent patched `threading` takes all greenlets for one thread, and lets them all in.
    """
    for by_fold in _caches.values():
        for cache in by_fold.values():
            cache.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clear_caches)


class Conversations(Generic[F]):
    """Reads and writes a store's sessions together with their cached folds.

    `reading` and `writing` block, so async code calls the function that uses them through `twin` or
    `retry_while_busy`. The fold is locked for the block, re-entrantly. Change it only by appending events, and copy
    whatever leaves the block.
    """

    def __init__(self, store: SessionStore, fold: type[F]) -> None:
        self.store, self._fold = store, fold
        self._cache = _caches.setdefault(store, {}).setdefault(fold, _Cache())

    def locked(self, id: str) -> AbstractContextManager[object]:
        """Keep this process's other threads from reading or writing a conversation during the block."""
        return self._cache.locked(id, self._fold)

    @contextmanager
    def cached(self, id: str, held: Session) -> Iterator[F]:
        """Yield the fold of a session that the caller owns. What the block appends is flushed later, by the caller."""
        with self._cache.locked(id, self._fold) as entry:
            yield entry.catch_up(held)

    @contextmanager
    def reading(self, id: str, labels: Mapping[str, str] | None = None) -> Iterator[tuple[SessionView | None, F]]:
        """Yield a view of the stored session and its fold, or None and an empty fold if there is no session.

        Like `open_session`, it raises `SessionExists` if the session contradicts `labels`.
        """
        with self._cache.locked(id, self._fold) as entry:
            try:
                view = self.store.read(id, labels=labels)
                entry.catch_up(view)
            except SessionNotFound:
                view = None
                entry.reset()
            yield view, entry.state

    def read_listed(self, rows: Sequence[SessionRow], look: Callable[[SessionView, F], T]) -> dict[str, T]:
        """Return, by id, what `look` makes of each listed session that still exists.

        The results are cached, and a session is read only if it has changed since. So give every call for one kind
        of fold the same `look`, and do not change what it returns.
        """
        incarnations = self.store.incarnations(rows) if rows else {}
        found, changed = {}, []
        for row in rows:
            with self._cache.locked(row.id, self._fold) as entry:
                if entry.seen is not None and entry.seen[0] == (incarnations.get(row.id), row.seq):
                    found[row.id] = entry.seen[1]
                else:
                    changed.append(row)
        for start in range(0, len(changed), _READ_AT_ONCE):
            for view in self.store.read_many(changed[start : start + _READ_AT_ONCE]):
                with self._cache.locked(view.id, self._fold) as entry, suppress(SessionNotFound):
                    found[view.id] = look(view, entry.catch_up(view))
                    entry.seen = (view.incarnation, view.seq), found[view.id]
        return found

    @contextmanager
    def writing(
        self,
        id: str,
        *,
        wait: float = 0,
        held: Session | None = None,
        labels: Mapping[str, str] | None = None,
        cwd: str | None = None,
        create: bool = True,
        same_as: SessionHeader | None = None,
    ) -> Iterator[tuple[Session, F]]:
        """Own a session for one write, and yield it with its fold as of the start of the write.

        The write is durable when the block ends. The session is repaired, or created with `labels` and `cwd`. If the
        caller has it open already, pass it as `held`, and it stays open. Without `create`, a missing session raises
        `SessionNotFound`.

        `same_as` is the header of the session that the caller's run began with. If that session has been deleted, it
        raises `SessionNotFound` even if the id is in use again, so that the run cannot bring back what was erased.
        """
        if held is not None and labels and not labels.items() <= held.header.labels.items():
            self.store.read(id, labels=labels)  # This raises, unless the session merely lacks a label.
        with ExitStack() as owning:
            may_create = create and same_as is None
            opening = partial(self.store.open_session, cwd=cwd) if may_create else self.store.resume
            try:
                session = held or owning.enter_context(opening(id, wait=wait, labels=labels))
            except SessionNotFound:
                if same_as is None:
                    raise
                raise _deleted_meanwhile(id) from None
            if not _is_same(session, same_as):
                raise _deleted_meanwhile(id)
            with self._cache.locked(id, self._fold) as entry:
                try:
                    yield session, entry.catch_up(session)
                    entry.catch_up(session)  # The new events are still in memory, so they need no decoding.
                finally:
                    with entry.dropped_on_failure():
                        if held is None:
                            session.close()
                        else:
                            session.flush()
                if held is None:
                    entry.closed = session if entry.incarnation == session.incarnation else None

    def write(
        self,
        id: str,
        change: Callable[[Session, F], T],
        *,
        wait: float = 0,
        labels: Mapping[str, str] | None = None,
        cwd: str | None = None,
        create: bool = True,
        same_as: SessionHeader | None = None,
    ) -> T:
        """Call `change` as the block of `writing`, but do not open the session if this store was its last writer.

        If another writer turns out to have come between, nothing was stored, and `change` is called again with the
        session opened. So it must not flush, and must be safe to repeat.
        """
        with self._cache.locked(id, self._fold) as entry:
            last, entry.closed = entry.closed, None
            if (
                last is not None
                and last.seq == entry.seq
                and (labels or {}).items() <= last.header.labels.items()
                and _is_same(last, same_as)
            ):
                with suppress(OwnershipLost):
                    return entry.change_again(last, change)
            with self.writing(id, wait=wait, labels=labels, cwd=cwd, create=create, same_as=same_as) as (session, fold):
                return change(session, fold)

    @asynccontextmanager
    async def holding(
        self, id: str, *, wait: float = 0, labels: Mapping[str, str] | None = None
    ) -> AsyncIterator[Session]:
        """Own a session for a run. Unlike `aresume` this reads no history, and cancellation cannot leave it owned."""
        owning = ExitStack()
        try:
            yield await retry_while_busy(lambda: owning.enter_context(self.store.open_session(id, labels=labels)), wait)
        finally:
            await twin(owning.close)()


def _is_same(session: Session, header: SessionHeader | None) -> bool:
    """Return whether `header`, if there is one, is the session's. Only its time is sure to outlast a redaction."""
    return header is None or header.created_at == session.header.created_at


def _deleted_meanwhile(id: str) -> SessionNotFound:
    return SessionNotFound(
        f"session {id!r} was deleted after this adapter had used it, so nothing more is stored for the run that was "
        "under way. To use the id again, start a new run with a new adapter."
    )


async def retry_while_busy(
    call: Callable[[], T], wait: float, sleep: Callable[[float], Awaitable[object]] = asyncio.sleep
) -> T:
    """Run `call` off the event loop, and retry for up to `wait` seconds while it raises `SessionBusy`.

    The waiting is done on the loop. Waiting in worker threads could take them all, and leave none for the owner to
    finish with. For a framework that also runs on Trio, pass `anyio.sleep` as `sleep`.
    """
    deadline, pause = time.monotonic() + wait, 0.002
    while True:
        try:
            return await twin(call)()
        except SessionBusy:
            if time.monotonic() >= deadline:
                raise
        await sleep(pause)
        pause = min(pause * 1.5, 0.05)
