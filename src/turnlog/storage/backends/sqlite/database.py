"""This module holds what every SQLite store has in common, and the store that lives in memory."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from ....log.errors import CorruptLog, NotAStore, SessionClosed, StorageError, StoreBusy, StoreNotFound
from ....runtime.interrupts import Finally, guarded, reraise_interrupt
from ....runtime.os_fork import ProcessLock, take_part
from ... import schema
from ...database import OnCreate, Transaction
from ...owner_tokens import owner_token
from ...restore_detection import kept_through_vacuum
from .descriptors import Descriptor
from .file_locks import FileLock

APPLICATION_ID = int.from_bytes(b"TLOG")
_OLDEST_SQLITE = (3, 35)
_VERSION_PROOF = f"upgrade_turnlog_to_write_format_version_{schema.LATEST_VERSION}"
"""Our connections define a function of this name. An older release lacks it, and sees the name in its error."""
NO_CHECK = nullcontext()


class Rows:
    """This is the result of a statement that has run to its end."""

    __slots__ = ("_rows", "rowcount")

    def __init__(self, rows: list[Any], rowcount: int) -> None:
        self._rows, self.rowcount = iter(rows), rowcount

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchall(self) -> list[Any]:
        return list(self._rows)


class Connection(sqlite3.Connection):
    """This connection is also the `Transaction` of a SQLite store."""

    thread = 0
    """This is the id of the thread that took the connection last."""
    shm: Descriptor | None = None
    """The lock guard takes this connection's locks through this descriptor of the `-shm` file."""
    _synchronous: str | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.create_function(_VERSION_PROOF, 0, int)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:  # type: ignore[override]
        """Run a statement to its end. One with rows left would keep its locks after its transaction had ended."""
        cursor = self.cursor()
        try:
            return Rows(cursor.execute(sql, parameters).fetchall(), cursor.rowcount)
        finally:
            cursor.close()

    def set_synchronous(self, level: str) -> None:
        """Choose when the next writes wait for the disk. Call this outside a transaction."""
        if level != self._synchronous:
            self._synchronous = None  # An interrupt must not leave the level misremembered.
            self.execute(f"PRAGMA synchronous = {level}")
            self._synchronous = level

    def exclude(self, name: str, *, shared: bool = False) -> None:
        """Do nothing, because a SQLite write already excludes every other."""


class SqliteDatabase:
    """This base class runs transactions. A subclass supplies the connections, the locks and the owner's token."""

    dialect = "sqlite"
    for_update = ""
    version = 0
    """This is the format version that the store had when it was opened, or 0 if that created it."""
    _write_mutex = ProcessLock(lambda: threading.RLock())

    def __init__(self, name: str, timeout: float) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StorageError(f"turnlog needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        self.name, self.timeout = name, timeout
        self._closed = False
        self._token: str | None = None

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        # This is `connection` spelled out, because its `with` block would cost more than most queries do.
        taken: list[Connection] = []
        try:
            try:
                taken.append(self._take())
                with self._protect_read(taken[0]):
                    return taken[0].execute(sql, parameters).fetchall()
            finally:
                self._give_back(taken)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
        finally:
            self._give_back(taken)

    @guarded
    def reading(self) -> Iterator[Connection]:
        with self.connection() as connection, self._protect_read(connection):
            if not connection.in_transaction:
                connection.execute("BEGIN")
            yield connection

    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> AbstractContextManager[Connection]:
        return self._writing(timeout, "FULL")

    def writing_unsynced(self) -> AbstractContextManager[Connection]:
        # In WAL mode this leaves out only the sync at the commit, so a loss of power still finds the file whole.
        return self._writing(None, "NORMAL")

    @guarded
    def _writing(self, timeout: float | None, synchronous: str) -> Iterator[Connection]:
        with self.write_lock(timeout), self.connection() as connection:
            connection.set_synchronous(synchronous)
            self._before_write()
            if timeout is None:
                self._begin_write(connection)
            else:
                connection.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
                try:
                    self._begin_write(connection)
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")
            yield connection
            connection.execute("COMMIT")
            self._after_write()

    def set_version(self, tx: Transaction, version: int) -> None:
        tx.execute(f"PRAGMA user_version = {version}")
        # Every change to a session changes its row. These triggers never run, but a statement on that table
        # cannot be compiled without the function that they name.
        for action in ("insert", "update", "delete"):
            tx.execute(
                f"CREATE TRIGGER refuse_older_{action} BEFORE {action} ON logs WHEN 0 "
                f"BEGIN SELECT {_VERSION_PROOF}(); END"
            )

    def reclaim(self) -> None:
        """Erase from the store's files everything that was deleted or overwritten, and shrink them."""
        # This step needs no free space, so on a full disk it makes some for the VACUUM.
        self._maintain("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
        # `secure_delete` clears a row where it lies, but not the copies left behind as it moved between pages.
        with kept_through_vacuum(cast(Any, self)):
            self._maintain("VACUUM")
        self.empty_wal()

    def empty_wal(self) -> None:
        """Move the whole WAL into the database file, which erases the earlier versions of its pages."""
        deadline = time.monotonic() + self.timeout
        while not self._try_to_empty_wal():
            if time.monotonic() >= deadline:
                raise StoreBusy(
                    f"a reader of the store at {self.name} kept a transaction open for {self.timeout:g} s, so its "
                    "files still hold what was removed. End that reader, and run this again."
                )
            time.sleep(0.02)

    @guarded
    def connection(self) -> Iterator[Connection]:
        """Borrow a connection that is in no transaction. A transaction that the block leaves open is rolled back."""
        taken: list[Connection] = []
        try:
            try:
                taken.append(self._take())
                yield taken[0]
            finally:
                self._give_back(taken)
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error
        finally:
            self._give_back(taken)  # Ctrl-C may have interrupted the first call.

    @guarded
    def write_lock(self, timeout: float | None = None) -> Iterator[None]:
        """Keep out turnlog's other writers, first those in this process and then those in others."""
        timeout = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        try:  # The lock is taken inside the `try`, because Ctrl-C can strike just after it is taken.
            if not self._write_mutex.acquire(timeout=timeout):
                raise self._busy()
            lock = self._lock_across_processes()
            if lock is None:
                yield
                return
            with Finally(lock.release):
                if not lock.acquire(deadline):
                    raise self._busy()
                yield
        except OSError as error:
            raise self._translate(error) from error
        finally:
            try:  # noqa: SIM105 - Ctrl-C could also strike while `suppress` is called
                self._write_mutex.release()
            except RuntimeError:
                pass

    def _give_back(self, taken: list[Connection]) -> None:
        """Roll back and free the connection in `taken`, if it is still there."""
        if taken:
            try:
                if not self._closed and taken[0].in_transaction:
                    taken[0].rollback()
            finally:
                self._give(taken[0])
                del taken[0]

    def _take(self) -> Connection:
        """Return a connection that nobody else is using."""
        raise NotImplementedError

    def _give(self, connection: Connection) -> None:
        """Free a connection.

        This runs again if it is interrupted, so it must call nothing once the connection is free.
        """
        raise NotImplementedError

    def _lock_across_processes(self) -> FileLock | None:
        """Return the file lock that writers take, or None if no other process can reach the store."""
        return None

    def _protect_read(self, connection: Connection) -> AbstractContextManager[None]:
        """Prepare for a read, and return a block that raises if the read inside it cannot be trusted."""
        return NO_CHECK

    def _before_write(self) -> None:
        """Raise if a write could not be kept."""

    def _begin_write(self, connection: Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")

    def _after_write(self) -> None:
        """Raise if the write that has just been made cannot be kept."""

    def _maintain(self, script: str) -> None:
        """Run statements that write, and that cannot be inside a transaction."""
        with self.write_lock(), self.connection() as connection:
            connection.set_synchronous("FULL")
            self._before_write()
            connection.executescript(script)
            self._after_write()

    def _try_to_empty_wal(self) -> bool:
        with self.write_lock(), self.connection() as connection:
            self._before_write()
            connection.execute("PRAGMA busy_timeout = 50")  # Writers are kept out for as long as this waits.
            try:
                return empty_wal(connection)
            finally:
                connection.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    def _check_open(self) -> None:
        if self._closed:
            raise SessionClosed(f"the store at {self.name} is closed. Open it again.")

    def _busy(self) -> StoreBusy:
        return StoreBusy(
            f"the store at {self.name} stayed locked by another writer for {self.timeout:g} s. Nothing was "
            "lost: try again, or open it with a longer timeout."
        )

    def _translate(self, error: Exception) -> StorageError:
        """Return the turnlog error that stands for an error of SQLite or of the system."""
        reraise_interrupt(error)  # An alarm's `TimeoutError` is an `OSError` too.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or isinstance(error, TimeoutError):
            return self._busy()
        if code == sqlite3.SQLITE_NOTADB:
            return not_ours(self.name)
        if code == sqlite3.SQLITE_CORRUPT:
            return CorruptLog(f"the store at {self.name} is damaged: {error}. Restore it from a backup.")
        return StorageError(f"the store at {self.name} cannot be used: {error}.")


def create_tables(db: SqliteDatabase, connection: Connection, on_create: OnCreate | None) -> None:
    connection.execute("BEGIN IMMEDIATE")
    for statement in schema.statements("sqlite"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {schema.FIRST_VERSION}")
    if on_create is not None:
        on_create(cast(Any, db), connection)
    connection.execute("COMMIT")


def version_of(name: str, tx: Connection) -> int:
    """Return the format version of a store that this release reads, or 0 for an empty database. Otherwise raise."""
    (application,) = tx.execute("PRAGMA application_id").fetchone()
    (version,) = tx.execute("PRAGMA user_version").fetchone()
    if application == APPLICATION_ID:
        schema.check_version(name, version)
        return int(version)
    if application or version or tx.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone():
        raise not_ours(name)
    return 0


def empty_wal(connection: Connection) -> bool:
    """Move the whole WAL into the database file. Return False if a reader or a writer was in the way."""
    (busy, _, _) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy


def no_store(name: str) -> StoreNotFound:
    return StoreNotFound(f"there is no turnlog store at {name}. Check the path.")


def not_ours(name: str) -> NotAStore:
    return NotAStore(f"{name} is not a turnlog store, and was left as it is. Choose another path.")


class MemoryDatabase(SqliteDatabase):
    """A store in memory has one connection, which one thread uses at a time. A forked child gets its own copy."""

    def __init__(self, *, timeout: float, on_create: OnCreate | None = None) -> None:
        super().__init__(":memory:", timeout)
        self._connection = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False, factory=Connection
        )
        self._connection.execute("PRAGMA secure_delete = ON")
        create_tables(self, self._connection, on_create)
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
            self._token = None
        else:
            self._write_mutex.release()

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        with self._write_mutex:
            return super().query(sql, parameters)

    @guarded
    def connection(self) -> Iterator[Connection]:
        with self._write_mutex, super().connection() as connection:
            yield connection

    def _take(self) -> Connection:
        self._check_open()
        return self._connection

    def _give(self, connection: Connection) -> None:
        pass
