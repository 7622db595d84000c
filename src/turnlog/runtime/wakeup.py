"""Waking a thread that waits."""

import threading


class Wakeup:
    """An event for one waiting thread, which is cleared as that thread wakes.

    It is a bare lock, because an interrupt can leave the lock inside a `threading.Event` held.
    """

    __slots__ = ("_unset",)

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def is_set(self) -> bool:
        return not self._unset.locked()

    def set(self) -> None:
        try:  # noqa: SIM105 - this is on the path of every async flush
            self._unset.release()
        except RuntimeError:  # It was set already.
            pass

    def wait(self, seconds: float) -> None:
        """Return once it is set, or after `seconds`."""
        self._unset.acquire(timeout=seconds)
