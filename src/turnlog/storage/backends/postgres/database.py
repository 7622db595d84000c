"""This backend reaches PostgreSQL directly, or through a pooler in transaction mode.

Writes are READ COMMITTED, and take turns by locking a log's row. A write that cannot simply be sent again also
inserts a receipt, which is a row with a random key. If the answer to its COMMIT is lost, a second connection tries
to insert the same receipt. That insert waits for the first transaction to end, shows whether it committed, and
stops it from committing later. If the writer cannot wait for that, as after a Ctrl-C, the next write does it first.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg

from ....log.errors import CorruptLog, StorageError, StoreBusy, StoreNotFound
from ....runtime.interrupts import Finally, guarded, reraise_interrupt
from ....runtime.os_fork import ProcessLock, take_part
from ...database import OnCreate, Transaction
from .connection import Connection, milliseconds
from .lease import Lease, is_alive
from .pool import Loan, Pool
from .setup import set_up, set_version
from .url import parse

_RECEIPT_TIMEOUT = 120.0
"""The outcome of a commit is looked for during at most this many seconds. A receipt is kept much longer."""
_RECEIPT = "INSERT INTO receipts (token, expires, landed) VALUES (?, clock_timestamp() + interval '30 min', ?)"
_CHECK_RECEIPT = f"{_RECEIPT} ON CONFLICT (token) DO UPDATE SET landed = receipts.landed RETURNING landed"
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BUSY = "waited too long for another writer's lock. Nothing was lost: try again, or open it with a longer timeout"
_ERRORS_BY_SQLSTATE: dict[str | None, tuple[type[StorageError], str]] = {
    "55P03": (StoreBusy, _BUSY),
    "40P01": (StoreBusy, "gave way to another writer, to end a deadlock. Nothing was lost: try again"),
    "42P01": (StoreNotFound, "has been removed, or this role may not use its schema: {cause}"),
    "XX001": (CorruptLog, "is damaged: {cause}. Restore it from a backup"),
    "XX002": (CorruptLog, "is damaged: {cause}. Restore it from a backup"),
}


class PostgresDatabase:
    """This is the `Database` for a store in one PostgreSQL schema."""

    dialect = "postgresql"
    for_update = " FOR UPDATE"
    pipelined = True
    _lease_lock = ProcessLock(lambda: threading.Lock())

    def __init__(self, url: str, *, create: bool, timeout: float, on_create: OnCreate | None = None) -> None:
        address = parse(url)
        self.name, self.timeout = address.name, timeout
        self._pool = Pool(address, timeout)
        self._lease: Lease | None = None
        self._unsettled: set[bytes] = set()
        """These are the receipts of writes whose callers have left, and that may still be on their way."""
        take_part(self)
        try:
            self.version = set_up(self, address.schema, on_create, create=create)
            """This is the format version that the store had when it was opened."""
        except BaseException:
            self.close()
            raise

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        with self._transaction(None) as connection:
            return connection.execute(sql, parameters).fetchall()

    @guarded
    def reading(self) -> Iterator[Transaction]:
        with self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = '1h'")  # A reader blocks no writer.
            yield connection

    @guarded
    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> Iterator[Transaction]:
        receipt, unsettled = None if repeatable else os.urandom(16), self._unsettled.copy()
        is_sent = False
        try:
            with self._transaction(_BEGIN_WRITE) as connection:
                if timeout is not None:
                    connection.execute("SELECT set_config('lock_timeout', ?, true)", (milliseconds(timeout),))
                for earlier in sorted(unsettled):
                    connection.execute(_CHECK_RECEIPT, (earlier, False))
                yield connection
                if receipt is not None:
                    connection.execute(_RECEIPT, (receipt, True))
                connection.execute("COMMIT")
                try:
                    is_sent = True
                    connection.sync()
                    self._unsettled -= unsettled
                    return
                except psycopg.Error as error:
                    is_sent = connection.broken
                    if receipt is None or not connection.broken:
                        raise
                    lost = error
            committed, is_sent = self._did_commit(receipt, lost), False
        except BaseException:
            if is_sent and receipt is not None:
                self._unsettled.add(receipt)
            raise
        if not committed:
            raise StorageError(f"the store at {self.name} did not take a write: {_cause(lost)}. Try again.") from lost

    def set_version(self, tx: Transaction, version: int) -> None:
        set_version(tx, version)

    def reclaim(self) -> None:
        """Vacuum the store's tables, so that the space of deleted rows can be used again."""
        sql = "SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables WHERE schemaname = ?"
        ((tables,),) = self.query(sql, (self._pool.address.schema,))
        with self._transaction(None) as connection:
            connection.sync()  # VACUUM must be alone in its pipeline.
            if tables:  # With no table named, VACUUM would work on the whole database.
                connection.execute(f"VACUUM {tables}").fetchall()

    def owner(self) -> str:
        with self._lease_lock:
            if self._lease is None:
                try:
                    self._lease = Lease(self._pool)
                except psycopg.Error as error:
                    raise self._translate(error) from error
                self._abandon = weakref.finalize(self, self._lease.abandon)
                self._abandon.atexit = False
            return self._lease.token

    def is_alive(self, tx: Transaction, owner: str) -> bool:
        return (self._lease is not None and owner == self._lease.token) or is_alive(tx, owner)

    def close(self) -> None:
        with self._lease_lock:
            lease, self._lease = self._lease, None
            if lease is not None:
                lease.end()
            self._pool.close()

    def before_fork(self) -> None:
        self._lease_lock.acquire()

    def after_fork(self, *, child: bool) -> None:
        self._lease_lock.release()
        if child:
            if self._lease is not None:
                self._abandon.detach()
            self._pool, self._lease = self._pool.for_child(), None

    @guarded
    def _transaction(self, begin: str | None) -> Iterator[Connection]:
        """Borrow a connection for one transaction. Whatever the block does not commit is rolled back."""
        pool, loan = self._pool, Loan()
        try:
            with Finally(partial(pool.give, loan)):
                connection = pool.take(loan)
                connection.begin(begin)
                yield connection
        except psycopg.Error as error:
            raise self._translate(error) from error

    def _did_commit(self, receipt: bytes, lost: psycopg.Error) -> bool:
        """Return whether the write with this receipt committed. Raise if the server stays out of reach."""
        deadline = time.monotonic() + min(self.timeout, _RECEIPT_TIMEOUT)
        while True:
            with suppress(StorageError), self.writing(repeatable=True) as tx:
                return bool(tx.execute(_CHECK_RECEIPT, (receipt, False)).fetchone()[0])
            if time.monotonic() >= deadline:
                raise StorageError(
                    f"the store at {self.name} went away during a commit, which may have landed: {_cause(lost)}. "
                    "Look before you repeat it."
                ) from lost
            time.sleep(0.05)

    def _translate(self, error: psycopg.Error) -> StorageError:
        """Return the turnlog error that stands for one of psycopg's."""
        reraise_interrupt(error)
        kind, meaning = _ERRORS_BY_SQLSTATE.get(error.sqlstate, (StorageError, "cannot be used: {cause}"))
        return kind(f"the store at {self.name} {meaning.format(cause=_cause(error))}.")


def _cause(error: psycopg.Error) -> str:
    """Return the first line of an error's message. The rest is left out, because it may quote a row."""
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
