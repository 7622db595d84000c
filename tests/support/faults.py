"""Making a real store misbehave."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import turnlog


@contextmanager
def write_locked(path: Path) -> Iterator[None]:
    """Another connection holds the write lock, so commits fail once the store's timeout passes."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def sql(path: Path, statement: str, *parameters: object) -> list[tuple]:
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def crash(store: turnlog.SessionStore, session: turnlog.Session) -> None:
    """Leave the store as a kill would: what was not committed is gone, and nothing is closed."""
    with store._keeper.committer._turn:
        session._writer.abandon(turnlog.SessionClosed("crashed"))
    del store._keeper.live[session.id]
    store.projections._detach(session._cells)
