"""A backend provides transactions, and a way to tell whether an owner is alive. This is its protocol.

The rest of the storage package is SQL that runs on such a backend, with `?` placeholders.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ..log.errors import StorageError


class Result(Protocol):
    """A result holds the rows of one statement, as tuples."""

    @property
    def rowcount(self) -> int:
        """This is the number of rows that the statement inserted, updated or deleted."""

    def fetchone(self) -> Any:
        """Return the next row, or None if there is none left."""

    def fetchall(self) -> list[Any]:
        """Return all the rows that are left."""


class Transaction(Protocol):
    """A transaction is what a `reading` or `writing` block yields. It ends with that block."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Result:
        """Run one statement. Each `?` outside a quoted string stands for a parameter.

        A backend may put the statement off until a result is used. So use only the results that you need, and use
        them inside the block. Statements still run in order, and results can be read in any order.
        """

    def exclude(self, name: str, *, shared: bool = False) -> None:
        """Take the store-wide lock called `name`, and hold it until this write ends.

        It protects what no row's lock covers. Holders of a `shared` lock do not exclude each other. A backend that
        runs one write at a time need do nothing.
        """


class Database(Protocol):
    """A database is one client's access to a store's tables.

    It is safe to use from any thread, and after `os.fork`. It raises its driver's errors as `StorageError`. Inside
    a transaction, callers use only that transaction: they start no second one, call no `query`, and do not `yield`.
    """

    @property
    def name(self) -> str:
        """This is the store's location, for error messages. It holds no password."""

    @property
    def dialect(self) -> str:
        """This is the SQL dialect: "sqlite" or "postgresql".

        In PostgreSQL's dialect, the store's schema must come first in each connection's `search_path`.
        """

    @property
    def for_update(self) -> str:
        """This suffix makes a SELECT lock its rows: " FOR UPDATE", or "" where a write locks everything."""

    @property
    def timeout(self) -> float:
        """This is how many seconds a call waits for a lock before it raises `StoreBusy`."""

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        """Run one read-only statement outside any transaction, and return its rows."""

    def reading(self) -> AbstractContextManager[Transaction]:
        """Return a block whose statements all read one snapshot.

        In SQLite's dialect, they may also create a temporary table.
        """

    def writing(self, *, timeout: float | None = None, repeatable: bool = False) -> AbstractContextManager[Transaction]:
        """Return a block that commits durably when it ends, or rolls back if it raises.

        Others may write meanwhile, and each statement sees what they have committed (READ COMMITTED). So callers
        lock a log's row before they rely on it. `timeout` replaces the database's timeout for this write.

        If the answer to the commit is lost, the backend finds out whether the commit happened. It may raise without
        knowing only if it cannot find out, or if the caller has said that the write is `repeatable`.
        """

    def owner(self) -> str:
        """Return the token that marks sessions as owned by this client.

        The token is made once with `owner_token()`, and a forked child makes its own. It is alive until `close` is
        called or the process ends.
        """

    def is_alive(self, tx: Transaction, owner: str) -> bool:
        """Return whether the token `owner` is alive, in any process. Any SQL for this must run in `tx`."""

    def close(self) -> None:
        """End this client's token and close its connections. Closing twice is harmless."""


OnCreate: TypeAlias = Callable[[Database, Transaction], None]
"""More work for the transaction that creates a store's tables."""


@runtime_checkable
class Reclaiming(Protocol):
    """A `Database` may add this method. Without it, removed rows can linger in the backend's free space."""

    def reclaim(self) -> None:
        """Give back the room of deleted and overwritten rows, and erase what is left of them where possible."""


@runtime_checkable
class Versioned(Protocol):
    """A `Database` may add this method, if older releases of turnlog can reach the same data."""

    def set_version(self, tx: Transaction, version: int) -> None:
        """Record the store's new format version, and make the database refuse writes by older releases.

        They check the version only when they open a store, so one that is already running must be stopped too.
        """


class AnswerLost(StorageError):
    """A write has committed, but its results did not come back."""


def skip_locked(db: Database) -> str:
    """Return the suffix that makes a SELECT lock its rows, and pass over those that someone else has locked."""
    return f"{db.for_update} SKIP LOCKED" if db.for_update else ""


def is_pipelined(db: Database) -> bool:
    """Return whether `db` sends its COMMIT together with the statements before it, as turnlog's PostgreSQL one does.

    The results of such a backend can still be read after their block, where they may raise `AnswerLost`.
    """
    return getattr(db, "pipelined", False)


def writing_unsynced(db: Database) -> AbstractContextManager[Transaction]:
    """Return a `writing` block that need not wait for the disk, where only a loss of power could undo it.

    It is for taking and releasing logs on SQLite, whose owners a loss of power ends as well. The next durable write
    makes it durable too.
    """
    return getattr(db, "writing_unsynced", db.writing)()
