"""A lock guard keeps SQLite's locks in force when the process closes one of the store's files.

SQLite uses POSIX locks, and a process loses all of its locks on a file when it closes any descriptor of
that file, as a search of the folder or `shutil.copy` does. SQLite does not notice. A guard backs each
lock with an OFD lock on the same bytes, which every other user of SQLite then respects:

- The shared range of the database file. Without it, another process takes itself for the last user as it
  closes, and removes the WAL.
- The "dead man's switch" of the `-shm` file. Without it, another process empties that file as it opens.
- A read mark, during a read. Without it, a checkpoint overwrites pages that the reader still needs.
- The write lock, during a write. Without it, a writer that is not turnlog writes at the same time.

The bytes are those of sqlite.org/walformat.html, which cannot change while versions of SQLite share files.
"""

import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress

from .descriptors import Descriptor, open_files, wait_for
from .file_checks import StoreFiles, identity_at
from .snapshot import Snapshot
from .wal import read_index

_PENDING = 0x4000_0000
"""While this byte has an exclusive lock, no connection can begin to use the database."""
_SHARED_RANGE = (0x4000_0002, 510)
_GUARDED = sum(_SHARED_RANGE)
"""Every guard holds a shared lock on this byte, just after SQLite's own, so that one can tell when it is the last."""
_CLOSING = _GUARDED + 1
"""Guards take turns to close, by this byte. Two that closed together would each leave the WAL to the other."""
_OPENING = _GUARDED + 2
"""They take turns to open too. The first read may rebuild the WAL's index, under locks that nothing can back."""
_WRITE, _FIRST_READ_MARK, _DEAD_MANS_SWITCH = 120, 123, 128
_UNUSED_MARK = 0xFFFF_FFFF
_INDEX_HEADER = 48


class Guard:
    """This guard is for a system without OFD locks. On Windows it has little to do, since locks belong to a handle.

    Elsewhere it takes the lasting POSIX locks again around each transaction. Another process can remove the WAL
    while they are lost, and then the check of the files raises before anything is acknowledged. A read is checked
    afterwards by its `Snapshot`.
    """

    files: StoreFiles

    def __init__(self, database: Descriptor, timeout: float) -> None:
        """Make the guard before the first connection, and call `attach` after that connection's first read."""
        self.database, self._timeout = database, timeout

    def attach(self, files: StoreFiles) -> None:
        self.files = files

    def begin_read(self, shm: Descriptor) -> Snapshot | None:
        """Protect the read that is about to start, or return a `Snapshot` to check it with if that is impossible.

        `shm` is the connection's own descriptor, which holds the locks of its transaction until `end`.
        """
        self._renew()
        self.files.check()
        if sys.platform == "win32":
            return None
        return Snapshot(self.files.name, self.files.path, self.database, shm)

    def before_write(self) -> None:
        self._renew()
        self.files.before_write()

    def begin_write(self, connection: sqlite3.Connection, shm: Descriptor) -> None:
        connection.execute("BEGIN IMMEDIATE")

    def after_write(self) -> None:
        self._renew()
        self.files.after_write()

    def end(self, shm: Descriptor) -> None:
        """Let go of a transaction's locks."""

    def close(self, close_connections: Callable[[], None], checkpoint: Callable[[], bool]) -> None:
        """Close the store's files. SQLite removes the WAL if this was its last user."""
        self.release()
        close_connections()

    def release(self) -> None:
        self.files.shm.release()
        self.database.release()

    def _renew(self) -> None:
        """Take the two lasting POSIX locks again, in case they have been dropped."""
        wait_for(lambda: self.database.try_posix_lock(*_SHARED_RANGE), self._timeout)
        wait_for(lambda: self.files.shm.try_posix_lock(_DEAD_MANS_SWITCH), self._timeout)


class OfdGuard(Guard):
    """This guard backs SQLite's locks with OFD locks, which closing another descriptor cannot drop."""

    def __init__(self, database: Descriptor, timeout: float) -> None:
        super().__init__(database, timeout)
        wait_for(lambda: database.try_lock(*_SHARED_RANGE) and database.try_lock(_GUARDED), timeout)
        self._take_turn(_OPENING)

    def attach(self, files: StoreFiles) -> None:
        # This must follow the first read. SQLite rebuilds an index that a crash left only if it finds this byte free.
        wait_for(lambda: files.shm.try_lock(_DEAD_MANS_SWITCH), self._timeout)
        self.database.unlock(_OPENING)
        self.files = files

    def begin_read(self, shm: Descriptor) -> Snapshot | None:
        wait_for(lambda: self._hold_read_mark(shm), self._timeout)
        return None

    def before_write(self) -> None:
        self.files.before_write()

    def begin_write(self, connection: sqlite3.Connection, shm: Descriptor) -> None:
        if sys.platform == "linux":
            wait_for(lambda: _hold_write_lock(connection, shm), self._timeout)
        else:  # Apple builds its own SQLite, whose write lock may not be a POSIX lock that can be shared.
            super().begin_write(connection, shm)

    def after_write(self) -> None:
        self.files.after_write()

    def end(self, shm: Descriptor) -> None:
        shm.unlock(_WRITE, _DEAD_MANS_SWITCH - _WRITE)

    def close(self, close_connections: Callable[[], None], checkpoint: Callable[[], bool]) -> None:
        """Close the store's files, and as their last user remove the WAL.

        SQLite would do that under a POSIX lock, which another thread could drop half way. The guard
        stays in place until the connections are closed, so SQLite never takes itself for the last user.
        """
        try:
            self._take_turn(_CLOSING)
            self.database.unlock(_GUARDED)
            is_last = self.database.try_lock(_GUARDED, exclusive=True)
            self.database.unlock(_GUARDED)
            try:
                emptied = is_last and self._keep_others_out() and self.files.can_checkpoint() and checkpoint()
                close_connections()
            finally:
                self.database.unlock(_PENDING)  # An interrupt in `release` must not leave every process locked out.
            if emptied and self.database.try_lock(*_SHARED_RANGE, exclusive=True):
                self._remove_empty_wal()
        finally:
            self.release()

    def _take_turn(self, byte: int) -> None:
        with suppress(TimeoutError):  # A process may be frozen half way through its own turn.
            wait_for(lambda: self.database.try_lock(byte, exclusive=True), self._timeout)

    def _keep_others_out(self) -> bool:
        """Return whether no other process uses the database, and if so keep it that way with `_PENDING`.

        A checkpoint's locks can be dropped too. It would then empty the WAL under a client that is not turnlog.
        """
        if not self.database.try_lock(_PENDING, exclusive=True):
            return False
        self.database.unlock(*_SHARED_RANGE)  # The guard's own lock would count as another's.
        is_alone = not self.database.is_locked_elsewhere(*_SHARED_RANGE)
        return self.database.try_lock(*_SHARED_RANGE) and is_alone

    def _hold_read_mark(self, shm: Descriptor) -> bool:
        """Lock a read mark for the read that is about to start. Return False if the caller must try again.

        A read mark is a slot of the WAL's index that names a frame. No checkpoint passes a mark that is locked, and
        mark 0 stops checkpoints altogether. So mark 0, or any mark in use, protects a read that starts later. The
        latest mark is chosen, to hold checkpoints back the least.
        """
        index = read_index(shm)
        mark = latest = 0
        if index.checkpointed != index.frames:
            for number, frame in enumerate(index.read_marks):
                if latest <= frame < _UNUSED_MARK:
                    mark, latest = number, frame
        if not shm.try_lock(_FIRST_READ_MARK + mark):
            return False
        if mark and read_index(shm).read_marks[mark] == _UNUSED_MARK:
            self.end(shm)
            return False
        return True

    def _remove_empty_wal(self) -> None:
        """Delete the WAL and its index, unless the WAL holds writes or this process still has the database open."""
        if self.database.identity in open_files(besides=self.database.fd):
            return  # It may be a connection of the application's that has lost its locks.
        wal = f"{self.files.path}-wal"
        if os.path.exists(wal) and os.path.getsize(wal):
            return  # Another process came, wrote and went.
        for path, opened in self.files.companions.items():
            if identity_at(path) == opened:
                os.unlink(path)


def _hold_write_lock(connection: sqlite3.Connection, shm: Descriptor) -> bool:
    """Begin a write whose lock cannot be dropped. Return False if the caller must try again.

    No OFD lock can overlap SQLite's exclusive lock, so that lock is first made a shared one, which keeps writers
    out just as well. If it was dropped before then and another process wrote, the header of the WAL's index has
    changed, and the write is rolled back.
    """
    before = shm.read(0, _INDEX_HEADER)
    connection.execute("BEGIN IMMEDIATE")
    if shm.try_posix_lock(_WRITE) and shm.try_lock(_WRITE) and shm.read(0, _INDEX_HEADER) == before:
        return True
    connection.rollback()
    shm.unlock(_WRITE)
    return False


def guard_for(database: Descriptor, timeout: float) -> Guard:
    """Return the strongest guard that the system and the file system allow."""
    return (OfdGuard if database.has_ofd_locks() else Guard)(database, timeout)
