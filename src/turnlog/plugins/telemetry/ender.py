"""Ending spans on a thread of their own, because a span's `end` runs its exporter, which may be slow or may raise."""

import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...runtime.os_fork import take_part

logger = logging.getLogger("turnlog")

MOST_WAITING = 10_000
"""While this many spans wait for the exporter, further ones are dropped."""
_LAST_FLUSH_SECONDS = 5.0
_IDLE_SECONDS = 1.0


class SpanEnder:
    """Runs the functions that end spans, in order. Its thread exists only while there is work."""

    _has_thread: bool
    _is_dropping: bool

    def __init__(self) -> None:
        self._start_afresh()
        take_part(self)
        # The last handler runs first, so this comes before the shutdown of a provider that already exists.
        atexit.register(self.flush, _LAST_FLUSH_SECONDS)

    def add(self, end: Callable[[], None]) -> None:
        """Have the thread call `end`. This never waits."""
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                if not self._is_dropping:
                    logger.warning("spans are being dropped, because %d are waiting for their exporter", MOST_WAITING)
                self._is_dropping = True
                return
            self._waiting.append(end)
            self._changed.notify_all()
            if not self._has_thread:
                with suppress(RuntimeError):  # No thread can start once the program is exiting.
                    threading.Thread(target=self._serve, name="turnlog-spans", daemon=True).start()
                    self._has_thread = True

    def flush(self, timeout: float) -> bool:
        """Wait until nothing is left to end, and return whether that happened within `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting and self._has_thread), timeout)
            return not self._waiting

    def close(self) -> None:
        atexit.unregister(self.flush)
        self.flush(_LAST_FLUSH_SECONDS)

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        """In a child of `os.fork`, start afresh, since the parent ends its own spans."""
        if child:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[Callable[[], None]] = deque()
        self._has_thread = self._is_dropping = False

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                    self._has_thread = self._is_dropping = False
                    return
                end = self._waiting[0]
            try:
                end()
            except Exception:
                logger.exception("a span could not be exported")
            with self._changed:
                self._waiting.popleft()
                if not self._waiting:
                    self._changed.notify_all()
