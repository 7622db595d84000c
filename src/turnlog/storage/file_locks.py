"""Locks that the system lets go of when their process dies, in files beside a SQLite store."""

import os
import sys
import time
import weakref
from contextlib import suppress
from itertools import count

from .owners import owner_token

if sys.platform == "win32":
    import msvcrt

    def _set_lock(fd: int, mode: int) -> None:
        os.lseek(fd, 4096, os.SEEK_SET)  # Past the content, because a locked byte cannot be read.
        msvcrt.locking(fd, mode, 1)

    _EXCLUSIVE = _SHARED = msvcrt.LK_NBLCK
    _UNLOCK, _HELD = msvcrt.LK_UNLCK, PermissionError
else:
    import fcntl
    from fcntl import flock as _set_lock

    _EXCLUSIVE, _SHARED = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_SH | fcntl.LOCK_NB
    _UNLOCK, _HELD = fcntl.LOCK_UN, BlockingIOError


class FileLock:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.path = path
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600)
        self.close = weakref.finalize(self, os.close, self.fd)
        self.close.atexit = False

    def try_acquire(self, *, shared: bool = False) -> bool:
        try:
            _set_lock(self.fd, _SHARED if shared else _EXCLUSIVE)
        except _HELD:
            return False
        return True

    def acquire(self, deadline: float) -> bool:
        """It polls, because a blocking lock would wait for a frozen process for ever."""
        pause = 0.0001
        while not self.try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(pause)
            pause = min(pause * 1.5, 0.002)
        return True

    def release(self) -> None:
        """It need not be held."""
        try:
            _set_lock(self.fd, _UNLOCK)
        except _HELD:  # Windows objects.
            return


def claim_slot(store: str) -> tuple[str, FileLock]:
    """Lock the first free owner file, and put a new token in it. The caller holds the write lock.

    Files are reused, so killed processes leave no more of them than once ran together.
    """
    for slot in count():
        lock = FileLock(f"{store}-owner{slot}")
        if lock.try_acquire():
            token = owner_token(str(slot))
            os.ftruncate(lock.fd, 0)
            os.lseek(lock.fd, 0, os.SEEK_SET)
            os.write(lock.fd, token.encode())
            return token, lock
        lock.close()
    raise AssertionError("unreachable")


def holds_slot(store: str, token: str) -> bool:
    slot = token.partition(":")[0]
    if not slot.isdecimal():
        return False
    with suppress(FileNotFoundError):
        lock = FileLock(f"{store}-owner{slot}", create=False)
        try:
            return os.read(lock.fd, 4096) == token.encode() and not lock.try_acquire(shared=True)
        finally:
            lock.close()
    return False
