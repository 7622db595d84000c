"""This backend is for a SQLite store that the process may only read: an archive, a snapshot or a read-only mount.

SQLite cannot create its `-shm` file there, and without one it cannot lock. Someone else may still be able to write,
so a read counts only if the files did not change under it. Where a writer has made the `-shm` file, SQLite does
lock, and a `Snapshot` notices if that lock is lost. Nothing is created or changed.
"""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ....log.errors import StorageError
from ....runtime.interrupts import Finally, guarded
from ....runtime.os_fork import take_part
from .database import Connection, SqliteDatabase, no_store, version_of
from .descriptors import Descriptor, Identity, close_spares, identity
from .file_checks import refuse_foreign_wal
from .file_locks import FileLock, holds_slot
from .snapshot import Snapshot, changed_while_read


def is_read_only(path: str) -> bool:
    """Return whether there is a file at `path` that cannot be written, or whose folder cannot."""
    if not os.path.isfile(path):
        return False
    folder = os.path.dirname(os.path.realpath(path) if os.path.islink(path) else path) or os.curdir
    effective = os.access in os.supports_effective_ids
    return not all(os.access(each, os.W_OK, effective_ids=effective) for each in (path, folder))


class _FileState(NamedTuple):
    identity: Identity
    size: int
    modified: int


class _State(NamedTuple):
    """This is the state of a store's three files at one moment. A missing file is None."""

    database: _FileState | None
    wal: _FileState | None
    shm: _FileState | None

    @property
    def can_lock(self) -> bool:
        return self.wal is not None and self.shm is not None


class ReadOnlyDatabase(SqliteDatabase):
    """This `Database` refuses every write. It reuses a connection only while the store's files are unchanged."""

    def __init__(self, path: str, *, timeout: float) -> None:
        super().__init__(path, timeout)
        self.path = os.path.realpath(path)
        self._idle: list[Connection] = []
        self._opened_at: dict[Connection, _State] = {}
        take_part(self)
        try:
            with self.reading() as tx:
                self.version = version_of(self.name, tx)
            if not self.version:
                raise no_store(self.name)
        except BaseException:
            self.close()
            raise

    def owner(self) -> str:
        raise self._refusal()

    def is_alive(self, tx: object, owner: str) -> bool:
        return holds_slot(self.path, owner)

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def before_fork(self) -> None:
        self._close_idle()

    def after_fork(self, *, child: bool) -> None:
        pass

    def _lock_across_processes(self) -> FileLock:
        raise self._refusal()

    def _refusal(self) -> StorageError:
        return StorageError(
            f"the store at {self.name} is read-only, because this user cannot write to the file or to its folder. "
            "To change it, get that permission or copy the store elsewhere."
        )

    def _take(self) -> Connection:
        self._check_open()
        state = self._state()
        while connection := self._pop_idle():
            if self._opened_at[connection] == state:
                return connection
            self._discard(connection)
        connection = self._connect(state)
        self._opened_at[connection] = state
        return connection

    def _give(self, connection: Connection) -> None:
        self._idle += (connection,)
        if self._closed:
            self._close_idle()

    def _connect(self, state: _State) -> Connection:
        has_writes = state.wal is not None and state.wal.size > 0
        if has_writes:
            self._check_wal()
        if state.can_lock:
            options = "mode=ro&readonly_shm=1"
        elif has_writes:  # With no locks and the exclusive mode, SQLite indexes the WAL in memory.
            options = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
        else:
            options = "immutable=1"
        connection = sqlite3.connect(
            f"{Path(self.path).as_uri()}?{options}",
            uri=True,
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
            factory=Connection,
        )
        if not state.can_lock:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection

    def _check_wal(self) -> None:
        """Raise if the WAL cannot be read or belongs to another database."""
        for path in (f"{self.path}-wal", f"{self.path}-shm"):
            if os.path.exists(path) and not os.access(path, os.R_OK):
                raise StorageError(
                    f"the store at {self.name} cannot be read whole: its latest writes are in its write-ahead log, "
                    f"and this user may not read {path}. Get that permission, and open it again."
                )
        database = Descriptor(self.path, os.O_RDONLY)
        try:
            refuse_foreign_wal(self.name, self.path, database)
        finally:
            database.release()

    @guarded
    def _protect_read(self, connection: Connection) -> Iterator[None]:
        before = self._opened_at[connection]
        if not before.can_lock:
            try:
                yield
            except Exception:  # What looks like damage may be a write that was under way.
                self._check_unchanged(before)
                raise
            self._check_unchanged(before)
        elif os.name == "nt":  # A lock on Windows cannot be lost.
            yield
        else:
            database = Descriptor(self.path, os.O_RDONLY)
            with Finally(database.release):
                try:
                    shm = Descriptor(f"{self.path}-shm", os.O_RDONLY)
                except FileNotFoundError:  # The last writer has just closed the store.
                    raise changed_while_read(self.name) from None
                snapshot = Snapshot(self.name, self.path, database, shm)
                with Finally(shm.release), snapshot.checked(connection, self.timeout):
                    yield

    def _check_unchanged(self, before: _State) -> None:
        if self._state().database != before.database:
            raise changed_while_read(self.name)

    def _state(self) -> _State:
        return _State(*(_file_state(self.path + suffix) for suffix in ("", "-wal", "-shm")))

    def _pop_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _discard(self, connection: Connection) -> None:
        connection.close()
        del self._opened_at[connection]

    def _close_idle(self) -> None:
        while connection := self._pop_idle():
            self._discard(connection)
        close_spares()


def _file_state(path: str) -> _FileState | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return _FileState(identity(status), status.st_size, status.st_mtime_ns)
