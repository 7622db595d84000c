"""A live session's history: read once, when first needed, and then kept up with its appends."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...log.history import History, entries_of
from ...log.messages import Message
from ...runtime.interrupts import guarded
from ...storage.marks import history_mark
from .buffer import WriteBuffer


class CachedHistory(NamedTuple):
    """The history of a log's first `count` events, and the providers' encodings of it."""

    count: int  # type: ignore[assignment]
    history: History
    encoders: dict[bytes, Any]
    request_header: tuple[int | None, bytes]


class LiveHistory:
    """The model's history for one live session."""

    def __init__(self, buffer: WriteBuffer) -> None:
        self._buffer = buffer
        self.lock = threading.RLock()
        self._history: History | None = None
        self._start: tuple[int, History] | None = None
        """A cached history to load from, with the number of events that it covers."""
        self.encoders: dict[bytes, Any] = {}
        """The providers' encodings of this history, kept so that a request encodes only what is new."""
        self.request_header: tuple[int | None, bytes] = (None, b"")
        """The seq and the JSON of the `request/header` event that a request last logged or read."""
        if not buffer.count:
            self._history, buffer.history_backlog = History(self._earlier), []

    @property
    def loaded(self) -> bool:
        """Whether the history is in memory, so that using it reads nothing from the store."""
        return self._history is not None

    @guarded
    def current(self) -> Iterator[History]:
        """Yield the history through the last event, and keep other threads from it during the block."""
        buffer = self._buffer
        with self.lock:
            history, self._history = self._history, None  # If this fails half way, start over next time.
            with buffer.lock:
                backlog, buffer.history_backlog = buffer.history_backlog or [], []
                count = buffer.count
                prefix = buffer.prefix() if history is None else None
            if prefix is not None:
                start, self._start = self._start, None
                history = prefix.history(cached=start)
                history.earlier = self._earlier
            else:
                assert history is not None
                history.extend(entries_of(backlog))
            self._history = history
            if (index := history.take_index()) is not None:
                buffer.add_mark(history_mark(count, index))
            yield history

    def preload(self, cached: CachedHistory) -> None:
        """Start from a cached history, so that only later events are read. Call this before the first use."""
        self.encoders, self.request_header = cached.encoders, cached.request_header
        if cached.count == self._buffer.count:
            cached.history.earlier = self._earlier
            self._history, self._buffer.history_backlog = cached.history, []
        else:
            self._start = cached.count, cached.history

    def export(self, count: int, *, closing: bool = False) -> CachedHistory | None:
        """Return a copy of the history, or None unless it is loaded and the log has exactly `count` events.

        With `closing`, the encoders are handed over too. They cannot be shared, so a fork gets none.
        """
        # A closed session's history may hold text that has since been redacted in the store.
        if not self.loaded or (self._buffer.finished and not closing):
            return None
        with self.current() as history:
            if self._buffer.count != count:
                return None
            encoders: dict[bytes, Any] = {}
            if closing:
                encoders, self.encoders = self.encoders, {}
            return CachedHistory(count, history.copy(), encoders, self.request_header)

    def catch_up(self) -> None:
        """Load the history, or apply the events that were appended since it was last used."""
        with self.current():
            pass

    def messages(self) -> list[Message]:
        with self.current() as history:
            return history.messages.copy()

    def _earlier(self, count: int) -> list[Message]:
        """Return the history as it was after the first `count` events, for a rewind past an edit."""
        return self._buffer.prefix().messages(count)
