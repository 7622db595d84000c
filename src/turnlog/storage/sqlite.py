"""SQLite, in a file or in memory.

Every write to a file, and so every WAL checkpoint, happens under one lock across processes: SQLite
before 3.51.3 can lose commits when one connection checkpoints while another writes. The database
file is never opened except through `sqlite3`, as closing it would drop SQLite's own locks.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ..log.errors import CorruptLog, NotAStore, SessionClosed, StorageError, StoreBusy, StoreNotFound
from ..log.header import FORMAT_VERSION
from . import schema
from .file_locks import FileLock, claim_slot, holds_slot
from .forking import take_part
from .owners import owner_token

APPLICATION_ID = int.from_bytes(b"TLOG")
_OLDEST_SQLITE = (3, 35)
_MOST_IDLE = 8
_FEW_PAGES, _MOST_PAGES = 16, 32_768


class _Connection(sqlite3.Connection):
    user = 0
    """The thread that took it last."""

    def exclude(self, name: str, *, shared: bool = False) -> None:
        """A write already excludes every other."""


class _Sqlite:
    """What a file and memory have in common."""

    dialect = "sqlite"
    for_update = ""

    def __init__(self, name: str, timeout: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StorageError(f"turnlog needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        self.name, self.timeout = name, timeout
        self._closed = False
        self._token: str | None = None
        self._write_mutex = threading.RLock()

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def reading(self) -> Iterator[_Connection]:
        with self.connection() as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> Iterator[_Connection]:
        with self.write_lock(timeout), self.connection() as connection:
            if timeout is None:
                connection.execute("BEGIN IMMEDIATE")
            else:
                connection.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
                try:
                    connection.execute("BEGIN IMMEDIATE")
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def connection(self) -> Iterator[_Connection]:
        """A connection outside any transaction. One left open is rolled back."""
        try:
            connection = self._take()
            try:
                yield connection
            finally:
                try:
                    if not self._closed and connection.in_transaction:
                        connection.rollback()
                finally:
                    self._give(connection)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    @contextmanager
    def write_lock(self, timeout: float | None = None) -> Iterator[None]:
        timeout = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        try:  # Ctrl-C can strike as a lock has just been taken, so that happens inside.
            if not self._write_mutex.acquire(timeout=timeout):
                raise self._busy()
            lock = self._lock_across_processes()
            try:
                if lock is not None and not lock.acquire(deadline):
                    raise self._busy()
                yield
            finally:
                if lock is not None:
                    lock.release()
        except OSError as error:
            raise self._translate(error) from error
        finally:
            try:  # noqa: SIM105 - it could also strike while `suppress` is called
                self._write_mutex.release()
            except RuntimeError:
                pass

    def _take(self) -> _Connection:
        raise NotImplementedError

    def _give(self, connection: _Connection) -> None:
        raise NotImplementedError

    def _lock_across_processes(self) -> FileLock | None:
        return None

    def _check_open(self) -> None:
        if self._closed:
            raise SessionClosed(f"the store at {self.name} is closed. Open it again.")

    def _busy(self) -> StoreBusy:
        return StoreBusy(
            f"the store at {self.name} stayed locked by another writer for {self.timeout:g} s. Nothing was "
            "lost: try again, or open it with a longer timeout."
        )

    def _translate(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return self._busy()
        if code == sqlite3.SQLITE_NOTADB:
            return _not_ours(self.name)
        if code == sqlite3.SQLITE_CORRUPT:
            return CorruptLog(f"the store at {self.name} is damaged: {error}. Restore it from a backup.")
        return StorageError(f"the store at {self.name} cannot be used: {error}.")


def _create_tables(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")
    for statement in schema.statements("sqlite"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("COMMIT")


def _not_ours(name: str) -> NotAStore:
    return NotAStore(f"{name} is not a turnlog store, and was left as it is. Choose another path.")


class MemoryDatabase(_Sqlite):
    """One connection, used by one thread at a time. A forked child gets its own copy."""

    def __init__(self, *, timeout: float) -> None:
        super().__init__(":memory:", timeout)
        self._connection = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False, factory=_Connection
        )
        self._connection.execute("PRAGMA secure_delete = ON")
        _create_tables(self._connection)
        take_part(self)

    def owner(self) -> str:
        with self._write_mutex:
            self._token = self._token or owner_token()
            return self._token

    def is_alive(self, tx: object, owner: str) -> bool:
        return owner == self._token

    def close(self) -> None:
        with self._write_mutex:
            self._closed = True
            self._connection.close()

    def before_fork(self) -> None:
        self._write_mutex.acquire()

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._token, self._write_mutex = None, threading.RLock()
        else:
            self._write_mutex.release()

    def _take(self) -> _Connection:
        self._check_open()
        self._write_mutex.acquire()
        return self._connection

    def _give(self, connection: _Connection) -> None:
        self._write_mutex.release()


class FileDatabase(_Sqlite):
    def __init__(self, path: str, *, create: bool, timeout: float) -> None:
        super().__init__(path, timeout)
        # Links and later changes of directory must not give one store two sets of lock files.
        self.path = os.path.realpath(path)
        self._pool_mutex = threading.Lock()
        self._idle: list[_Connection] = []
        self._open: set[_Connection] = set()
        self._file_lock: FileLock | None = None
        self._slot: FileLock | None = None
        take_part(self)
        try:
            self._set_up(create=create)
        except BaseException:
            self.close()
            raise

    def owner(self) -> str:
        if self._token is None:
            with self.write_lock():
                if self._token is None:
                    self._token, self._slot = claim_slot(self.path)
        assert self._token is not None
        return self._token

    def is_alive(self, tx: object, owner: str) -> bool:
        return owner == self._token or holds_slot(self.path, owner)

    def close(self) -> None:
        if self._slot is not None:
            with suppress(StorageError), self.write_lock(1.0):
                self._slot.close()
                os.unlink(self._slot.path)
                self._shrink()
        with ExitStack() as held:
            if self._write_mutex.acquire(timeout=self.timeout):
                held.callback(self._write_mutex.release)
            with self._pool_mutex:
                self._closed = True
                self._close_connections()
                self._close_locks()

    def before_fork(self) -> None:
        self._write_mutex.acquire()
        self._pool_mutex.acquire()
        self._close_connections()

    def after_fork(self, *, child: bool) -> None:
        self._pool_mutex.release()
        if child:
            self._write_mutex = threading.RLock()
            self._close_locks()  # Our copies would keep the parent's locks held after its death.
        else:
            self._write_mutex.release()

    def _set_up(self, *, create: bool) -> None:
        if os.path.isdir(self.path):
            raise _not_ours(self.name)
        if os.path.exists(self.path) and self._is_ready():
            return
        if not create:
            raise StoreNotFound(f"there is no turnlog store at {self.name}. Check the path.")
        if not os.path.isdir(os.path.dirname(self.path)):
            raise StoreNotFound(f"cannot create a store at {self.name}: its folder does not exist.")
        with self.write_lock():
            with self._pool_mutex, suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            if not self._is_ready():
                os.chmod(self.path, 0o600)
                with self.connection() as connection:
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                    _enter_wal_mode(connection, time.monotonic() + self.timeout)
                    _create_tables(connection)

    def _shrink(self) -> None:
        """Merging leaves free pages. A few are soon used again, but many streams at once can leave most of a file."""
        with self.connection() as connection:
            connection.execute("PRAGMA busy_timeout = 0")
            ((free, pages),) = connection.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchall()
            if free > max(_FEW_PAGES, pages // 16):
                connection.executescript(f"PRAGMA incremental_vacuum({_MOST_PAGES})")

    def _is_ready(self) -> bool:
        """False for an empty file. Raises for one that is not a store of this version."""
        with self.reading() as tx:
            (application,) = tx.execute("PRAGMA application_id").fetchone()
            (version,) = tx.execute("PRAGMA user_version").fetchone()
            if application == APPLICATION_ID:
                schema.check_version(self.name, version)
                return True
            # SQLite takes a file of one byte for an empty one.
            if (
                application
                or version
                or tx.execute("SELECT 1 FROM sqlite_master").fetchone()
                or os.path.getsize(self.path) == 1
            ):
                raise _not_ours(self.name)
        return False

    def _take(self) -> _Connection:
        with self._pool_mutex:
            self._check_open()
            if self._idle:
                self._idle[-1].user = threading.get_ident()
                return self._idle.pop()
            if not os.path.exists(self.path):
                raise StoreNotFound(f"the store at {self.name} has been removed.")
            connection = sqlite3.connect(
                self.path, timeout=self.timeout, isolation_level=None, check_same_thread=False, factory=_Connection
            )
            try:
                connection.executescript(_CONNECTION_SETTINGS)
            except BaseException:
                connection.close()
                raise
            connection.user = threading.get_ident()
            self._open.add(connection)
            return connection

    def _give(self, connection: _Connection) -> None:
        if len(self._idle) < _MOST_IDLE and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()
            self._open.discard(connection)

    def _lock_across_processes(self) -> FileLock:
        self._check_open()
        if self._file_lock is None:
            self._file_lock = FileLock(f"{self.path}-lock")
        return self._file_lock

    def _close_connections(self) -> None:
        """The caller holds the pool's mutex, so connections in use can only come back."""
        deadline, ident = time.monotonic() + self.timeout, threading.get_ident()
        # One that this thread took, and has not given back, was dropped by a Ctrl-C.
        while (used := {c for c in self._open.copy() if c not in self._idle and c.user != ident}) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.0005)
        for connection in self._open - used:
            connection.close()
        self._idle.clear()
        self._open.clear()

    def _close_locks(self) -> None:
        for lock in (self._file_lock, self._slot):
            if lock is not None:
                lock.close()
        self._file_lock = self._slot = self._token = None


_CONNECTION_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216
"""


def _enter_wal_mode(connection: sqlite3.Connection, deadline: float) -> None:
    """The switch ignores the busy timeout, and another process may be looking at the new file."""
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.002)
        else:
            return
