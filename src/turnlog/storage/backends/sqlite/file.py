"""This backend keeps a store in a SQLite file.

Every write, and so every WAL checkpoint, happens under one lock across processes: SQLite before 3.51.3
can lose commits when one connection checkpoints while another writes. The database file and the `-shm`
file are opened only through `sqlite3` or a `Descriptor`, as closing them would drop SQLite's locks.
"""

import os
import sqlite3
import threading
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress

from ....log.errors import StorageError, StoreNotFound
from ....runtime.os_fork import ProcessLock, take_part
from ...database import OnCreate
from .database import NO_CHECK, Connection, SqliteDatabase, create_tables, empty_wal, no_store, not_ours, version_of
from .descriptors import Descriptor, Identity, close_spares
from .file_checks import StoreFiles, gone, identity_at, refuse_foreign_wal, refuse_hard_links
from .file_locks import FileLock, claim_slot, holds_slot, open_beside
from .lock_guard import Guard, guard_for
from .wal import is_in_wal_mode

_MOST_IDLE = 8
_FEW_PAGES, _MOST_PAGES = 16, 32_768


class FileDatabase(SqliteDatabase):
    """This is the `Database` for a file that the process may write. It keeps a small pool of connections."""

    _pool_mutex = ProcessLock(lambda: threading.Lock())

    def __init__(self, path: str, *, create: bool, timeout: float, on_create: OnCreate | None = None) -> None:
        super().__init__(path, timeout)
        # Links and later changes of directory must not give one store two sets of lock files.
        self.path = os.path.realpath(path)
        self._idle: list[Connection] = []
        self._open: set[Connection] = set()
        self._file_lock: FileLock | None = None
        self._owner_file: FileLock | None = None
        self._guard: Guard | None = None
        """Once the file is in WAL mode, there is a guard for as long as any connection is open."""
        self._identity: Identity | None = None
        """This identifies the file that was opened. It is None until the file is in WAL mode."""
        self._is_store = False
        take_part(self)
        try:
            self._set_up(on_create, create=create)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._translate(error) from error
            raise

    def owner(self) -> str:
        if self._token is None:
            with self.write_lock():
                if self._token is None:
                    self._token, self._owner_file = claim_slot(self.path)
        assert self._token is not None
        return self._token

    def is_alive(self, tx: object, owner: str) -> bool:
        return owner == self._token or holds_slot(self.path, owner)

    def close(self) -> None:
        if self._owner_file is not None:
            with suppress(StorageError), self.write_lock(1.0):
                self._owner_file.remove()
                self._shrink()
        with ExitStack() as held:
            if self._write_mutex.acquire(timeout=self.timeout):
                held.callback(self._write_mutex.release)
            with self._pool_mutex:
                self._closed = True
                held.callback(self._close_locks)
                self._close_files()

    def before_fork(self) -> None:
        self._write_mutex.acquire()
        self._pool_mutex.acquire()
        self._close_files()

    def after_fork(self, *, child: bool) -> None:
        self._pool_mutex.release()
        if child:
            self._close_locks()  # Our copies would keep the parent's locks held after its death.
        else:
            self._write_mutex.release()

    def _set_up(self, on_create: OnCreate | None, *, create: bool) -> None:
        """Check that the file is a store in WAL mode. With `create`, make a missing one."""
        if os.path.isdir(self.path):
            raise not_ours(self.name)
        if os.path.exists(self.path):
            refuse_hard_links(self.name, self.path)
            self._inspect()
            # A kill in the switch to WAL mode leaves a journal, and a guard would keep SQLite from rolling that back.
            if os.path.exists(f"{self.path}-journal"):
                self._identity = None
            self._is_store = self._is_ready()
            if self._is_store and self._identity is not None:
                return
        if not create and not self._is_store:
            raise no_store(self.name)
        if not os.path.isdir(os.path.dirname(self.path)):
            raise StoreNotFound(f"cannot create a store at {self.name}: its folder does not exist.")
        with self.write_lock():
            self._create(on_create)
            self._is_store = True
            with self._pool_mutex:
                self._close_files()  # They were opened with no guard, which would have blocked the switch to WAL mode.
            self._inspect()

    def _inspect(self) -> None:
        """Refuse another database's WAL before SQLite can apply it, and note whether the file is in WAL mode."""
        database = Descriptor(self.path)
        try:
            refuse_foreign_wal(self.name, self.path, database)
            self._identity = database.identity if is_in_wal_mode(database) else None
        finally:
            database.release()

    def _create(self, on_create: OnCreate | None) -> None:
        """Make the file a store in WAL mode, skipping what is done. A backup by `VACUUM INTO` lacks only the mode."""
        if not os.path.exists(self.path):
            for leftover in ("-wal", "-shm"):  # A process that has the deleted store open may still use these.
                with suppress(FileNotFoundError):
                    os.unlink(self.path + leftover)
            os.close(os.open(self.path, os.O_CREAT, 0o600))
        is_new = not self._is_ready()
        with self.connection() as connection:
            if is_new:
                os.chmod(self.path, 0o600)
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            _enter_wal_mode(connection, time.monotonic() + self.timeout)
            if is_new:
                create_tables(self, connection, on_create)

    def _shrink(self) -> None:
        """Give free pages back to the system if there are many.

        Merging segments leaves free pages. A few are soon used again, but many streams at once can leave most of
        the file free.
        """
        ((free, pages),) = self.query("SELECT * FROM pragma_freelist_count, pragma_page_count")
        if free > max(_FEW_PAGES, pages // 16):
            self._maintain(f"PRAGMA busy_timeout = 0; PRAGMA incremental_vacuum({_MOST_PAGES})")

    def _is_ready(self) -> bool:
        """Return True if the file holds a store and False if it is empty. Raise if it holds anything else."""
        if os.path.getsize(self.path) == 1:  # SQLite takes a file of one byte for an empty one.
            raise not_ours(self.name)
        with self.reading() as tx:
            self.version = version_of(self.name, tx)
        return self.version > 0

    def _protect_read(self, connection: Connection) -> AbstractContextManager[None]:
        if self._guard and connection.shm and (snapshot := self._guard.begin_read(connection.shm)):
            return snapshot.checked(connection, self.timeout)
        return NO_CHECK

    def _before_write(self) -> None:
        if self._guard:
            self._guard.before_write()

    def _begin_write(self, connection: Connection) -> None:
        assert self._guard
        assert connection.shm
        self._guard.begin_write(connection, connection.shm)

    def _after_write(self) -> None:
        if self._guard:
            self._guard.after_write()

    def _take(self) -> Connection:
        connection = None
        try:
            with self._pool_mutex:
                self._check_open()
                if self._idle:
                    connection = self._idle[-1]
                    del self._idle[-1]  # With `pop`, an interrupt just after the call would lose the connection.
                else:
                    connection = self._connect() if self._identity is None else self._connect_guarded()
                    self._open.add(connection)
                connection.thread = threading.get_ident()
        except BaseException:
            if connection is not None:
                self._give(connection)
            raise
        return connection

    def _connect(self) -> Connection:
        connection = sqlite3.connect(
            self.path, timeout=self.timeout, isolation_level=None, check_same_thread=False, factory=Connection
        )
        try:
            _configure(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_guarded(self) -> Connection:
        """Open a connection to the same file as before. The first connection also sets up the lock guard."""
        if identity_at(self.path) != self._identity:
            raise gone(self.name, self.path)
        with ExitStack() as undo:
            if self._guard is None:
                database = Descriptor(self.path)
                undo.callback(database.release)
                lock_guard = guard_for(database, self.timeout)
                connection = undo.enter_context(closing(self._connect()))
                lock_guard.attach(StoreFiles(self.name, self.path, database))
            else:
                lock_guard = self._guard
                lock_guard.files.check()
                connection = undo.enter_context(closing(self._connect()))
            connection.shm = Descriptor(f"{self.path}-shm")
            undo.pop_all()
        self._guard = lock_guard
        return connection

    def _give(self, connection: Connection) -> None:
        if self._guard and connection.shm and connection.shm.release.alive:
            self._guard.end(connection.shm)
        # A connection that outlasted the wait before a fork is no longer listed as open, and has lost its guard.
        if len(self._idle) < _MOST_IDLE and not self._closed and connection in self._open:
            self._idle += (connection,)
        else:
            _close(connection)
            self._open.discard(connection)

    def _lock_across_processes(self) -> FileLock:
        self._check_open()
        return self._open_file_lock()

    def _open_file_lock(self) -> FileLock:
        if self._file_lock is None:
            if self._guard:
                self._guard.files.check()
            self._file_lock = open_beside(self.path, "-lock")
        return self._file_lock

    def _close_files(self) -> None:
        """Wait for the connections in use to come back, and close them all with the lock guard.

        The caller holds the pool's mutex, so no connection can be taken meanwhile.
        """
        deadline = time.monotonic() + self.timeout
        while (used := self._used_by_other_threads()) and time.monotonic() < deadline:
            time.sleep(0.0005)
        unused = self._open - used
        last_guard, self._guard = self._guard, None
        self._idle.clear()
        self._open.clear()

        def close_connections() -> None:
            while unused:
                _close(unused.pop())

        with suppress(OSError):  # The WAL is then left for the next user.
            if last_guard and self._is_store:
                last_guard.close(close_connections, lambda: self._last_checkpoint(unused))
            elif last_guard:
                last_guard.release()
        close_connections()
        close_spares()

    def _used_by_other_threads(self) -> set[Connection]:
        # A connection that this thread took, and has not given back, was dropped by a Ctrl-C.
        this_thread = threading.get_ident()
        return {each for each in self._open.copy() if each not in self._idle and each.thread != this_thread}

    def _last_checkpoint(self, connections: set[Connection]) -> bool:
        """Empty the WAL without waiting for anyone, and return whether it is empty."""
        wal = f"{self.path}-wal"
        if os.path.exists(wal) and not os.path.getsize(wal):
            return True
        with suppress(sqlite3.Error, StorageError), ExitStack() as held:
            lock = self._open_file_lock()
            held.callback(lock.release)
            if connections and lock.try_acquire():
                connection = next(iter(connections))
                connection.execute("PRAGMA busy_timeout = 0")
                return empty_wal(connection)
        return False

    def _close_locks(self) -> None:
        for lock in (self._file_lock, self._owner_file):
            if lock is not None:
                lock.close()
        self._file_lock = self._owner_file = self._token = None


_CONNECTION_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216;
PRAGMA schema_version
"""
"""The last statement reads the file, which makes SQLite open the WAL."""


def _configure(connection: Connection) -> None:
    """Apply the settings. They read the file before a guard can protect the read, so a dropped lock can spoil it.

    The read is therefore repeated before the file is taken for damaged.
    """
    for tries_left in (2, 1, 0):
        try:
            connection.executescript(_CONNECTION_SETTINGS)
            return
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if not tries_left or code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOTADB):
                raise


def _close(connection: Connection) -> None:
    if connection.shm:
        connection.shm.release()  # First, because on Windows SQLite cannot remove a file that we have open.
    connection.close()


def _enter_wal_mode(connection: sqlite3.Connection, deadline: float) -> None:
    """Switch to WAL mode, and retry while another process reads the file: the switch ignores the busy timeout."""
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.002)
        else:
            return
