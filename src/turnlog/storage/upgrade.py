"""Raising a store from format version 1 to version 2.

Version 2 only adds tables, so one code path reads both. A store stays at version 1, where turnlog 0.1 can share
it, until a program first uses something that 0.1 would mishandle. That call runs `upgrade` first.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..log.errors import StorageError
from . import schema
from .database import Database, Result, Transaction, Versioned
from .segment_table import Query, query_in

T = TypeVar("T")
_ONLY_IN_VERSION_2 = "settings"

TABLE_EXISTS = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?",
    # Unlike `to_regclass`, this sees a table that was committed after the transaction began.
    "postgresql": "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?",
}


def has_table(db: Database, name: str, query: Query | None = None) -> bool:
    """Return whether the store has a table that not every store has. Inside a transaction, pass its `query`."""
    return bool((query or db.query)(TABLE_EXISTS[db.dialect], (name,)))


def is_upgraded(db: Database, query: Query | None = None) -> bool:
    """Return whether the store has the tables of version 2. Inside a transaction, pass its `query`.

    The answer is never remembered, since another process can upgrade the store and a restore can undo that.
    """
    return has_table(db, _ONLY_IN_VERSION_2, query)


def ask_upgraded(db: Database, tx: Transaction) -> Result:
    """Ask what `is_upgraded` does, without waiting for the answer. The result has a row if the store is upgraded."""
    return tx.execute(TABLE_EXISTS[db.dialect], (_ONLY_IN_VERSION_2,))


class KnownUpgrade:
    """This spares a frequent call from asking each time whether the store has the tables of version 2."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._was_upgraded = False

    def run(self, work: Callable[[], T], otherwise: Callable[[], T]) -> T:
        """Return `work()`, which needs those tables, or `otherwise()` if the store does not have them."""
        self._was_upgraded = self._was_upgraded or is_upgraded(self._db)
        if self._was_upgraded:
            try:
                return work()
            except StorageError:
                if not self._has_lost_tables():
                    raise
                self._was_upgraded = False
        return otherwise()

    def _has_lost_tables(self) -> bool:
        """Return whether a restore is known to have taken the store back to version 1."""
        with suppress(StorageError):
            return not is_upgraded(self._db)
        return False


def upgrade(db: Database) -> None:
    """Bring the store to version 2, unless it is there. It takes one transaction, so a kill leaves all or nothing."""
    if is_upgraded(db):
        return
    with db.writing(repeatable=True) as tx:
        tx.exclude("set-up")
        if not is_upgraded(db, query_in(tx)):
            add_version_2(db, tx)


def add_version_2(db: Database, tx: Transaction) -> None:
    """Record version 2 in a store of version 1, and make its tables."""
    if isinstance(db, Versioned):
        db.set_version(tx, schema.LATEST_VERSION)
    schema.add_tables(tx, db.dialect, schema.version_2_statements(db.dialect))
