"""What a backend provides: transactions, and a way to tell whether an owner is alive.

Everything else in this package is SQL that both SQLite and PostgreSQL run, with `?` placeholders.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Result(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Result: ...


class Database(Protocol):
    """Safe to use from any thread, and after `os.fork`. It raises only `StorageError`.

    Inside a transaction, use only that transaction: no second one, no `query` and no `yield`.
    """

    @property
    def name(self) -> str:
        """The store's location, fit for an error message."""

    @property
    def dialect(self) -> str:
        """`sqlite` or `postgresql`."""

    @property
    def for_update(self) -> str:
        """The suffix that makes a SELECT lock its rows. Empty where a write locks everything."""

    @property
    def timeout(self) -> float: ...

    def query(self, sql: str, parameters: Sequence[Any] = (), /) -> list[Any]:
        """The rows of one read-only statement."""

    def reading(self) -> AbstractContextManager[Transaction]:
        """Several reads of one snapshot."""

    def writing(self, *, timeout: float | None = None) -> AbstractContextManager[Transaction]:
        """Durable once the block ends. If it raises at the very end, it may have landed all the same."""

    def owner(self) -> str:
        """This open store's token, from `owner_token`. It is alive until `close` or the process ends."""

    def is_alive(self, tx: Transaction, owner: str) -> bool: ...

    def close(self) -> None: ...
