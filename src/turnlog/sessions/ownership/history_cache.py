"""The histories of the sessions that a store closed last.

A server resumes a session for every request. With this cache it reads and encodes only what is new.
"""

import threading
from typing import Any, NamedTuple

from ...projections.registry import Registry
from ...storage.stored_log import StoredLog
from ..write.live_history import CachedHistory
from ..write.recorder import Recorder

_MOST_SESSIONS = 256
_MOST_BYTES = 32 * 1024 * 1024
"""The limit on cached text and attachments. The session that was closed last does not count against it."""
_MESSAGE_SIZE = 512
"""The bytes that a message and its encoding count for, on top of their text."""


class _Entry(NamedTuple):
    incarnation: str
    cached: CachedHistory
    size: int


class HistoryCache:
    """Histories by their session's id. When it is full, the oldest is dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._size = 0

    def keep(self, recorder: Recorder, registry: Registry[Any]) -> None:
        """Cache a closing session's history, if it is loaded."""
        buffer = recorder.buffer
        cached = recorder.history.export(buffer.durable, closing=True) if buffer.finished else None
        if cached is None or not cached.count:
            return
        tokens = registry.snapshot(recorder.session, ["context"]).values.get("context", 0)
        size = 4 * tokens + _MESSAGE_SIZE * len(cached.history.messages)
        size += sum(encoder.blob_size for encoder in cached.encoders.values())
        key, entry = recorder.id, _Entry(buffer.stored.incarnation, cached, size)
        with self._lock:
            self._remove(key)
            self._entries[key], self._size = entry, self._size + size
            while self._size - size > _MOST_BYTES or len(self._entries) > _MOST_SESSIONS:
                self._remove(next(iter(self._entries)))

    def count(self, id: str) -> int:
        """Return how many of a session's events the cache covers. Only `take` can tell if they are still right."""
        entry = self._entries.get(id)
        return 0 if entry is None else entry.cached.count

    def take(self, stored: StoredLog) -> CachedHistory | None:
        """Remove and return a log's cached history, if there is one.

        While a log keeps its incarnation it has only been appended to, so the history is right as far as it goes.
        """
        with self._lock:
            entry = self._remove(stored.header.id)
        if entry is None or entry.incarnation != stored.incarnation or entry.cached.count > stored.row.count:
            return None
        return entry.cached

    def _remove(self, key: str) -> _Entry | None:
        entry = self._entries.get(key)
        if entry is not None:
            del self._entries[key]  # With `pop`, an interrupt just after the call would leave the size wrong.
            self._size -= entry.size
        return entry
