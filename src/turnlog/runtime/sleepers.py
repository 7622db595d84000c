"""Waking those who poll for something as soon as this process makes it happen."""

import threading
from collections.abc import Hashable, Iterator

from .interrupts import guarded
from .os_fork import ProcessLock
from .sync_async import Nap


class Sleepers:
    """The naps that are under way, each under the key of what it waits for."""

    _lock = ProcessLock(lambda: threading.RLock())

    def __init__(self) -> None:
        self._naps: dict[Hashable, set[Nap]] = {}

    @guarded
    def expecting(self, key: Hashable, seconds: float) -> Iterator[Nap]:
        """Yield a nap that `wake(key)` ends. Look for the thing inside the block, so that no wake-up is missed."""
        nap = Nap(seconds)
        try:
            with self._lock:
                self._naps.setdefault(key, set()).add(nap)
            yield nap
        finally:
            with self._lock:
                naps = self._naps.get(key, set())
                naps.discard(nap)
                if not naps:
                    self._naps.pop(key, None)

    def wake(self, key: Hashable) -> None:
        with self._lock:
            naps = self._naps.pop(key, set())
        for nap in naps:
            nap.wake()
