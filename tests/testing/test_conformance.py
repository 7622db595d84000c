import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial

import psycopg
import pytest

import turnlog
from turnlog.storage.backends.connect import connect
from turnlog.testing import BackendSuite, owner_token


class TestEachBackend(BackendSuite):
    """The `url` fixture gives SQLite and PostgreSQL."""


class TestThroughPgBouncer(BackendSuite):
    @pytest.fixture
    def url(self, cluster, pgbouncer):
        return cluster.new_url(pgbouncer)


class TestEncrypted(BackendSuite):
    @pytest.fixture
    def connect(self, url):
        return partial(connect, url, create=True, timeout=30, key=turnlog.new_encryption_key())


class TestMemory(BackendSuite):
    shared = False

    @pytest.fixture
    def url(self):
        return ":memory:"


class PlainConnection(sqlite3.Connection):
    def execute(self, sql, parameters=(), /):
        self.cursors.append(super().execute(sql, parameters))
        return self.cursors[-1]

    def exclude(self, name, *, shared=False):
        pass


class PlainSqlite:
    """A backend written from the protocol's docstrings, which has none of our backends' other methods."""

    dialect, for_update, timeout = "sqlite", "", 30

    def __init__(self, path, open_tokens):
        self.name, self._token, self._open_tokens = str(path), owner_token(), open_tokens
        open_tokens.add(self._token)

    @contextmanager
    def _transaction(self, begin):
        if self._token not in self._open_tokens:
            raise turnlog.StorageError("closed")
        try:
            with closing(sqlite3.connect(self.name, 30, isolation_level=None, factory=PlainConnection)) as connection:
                connection.cursors = []
                connection.execute("PRAGMA synchronous = OFF")
                connection.execute(begin)
                try:
                    yield connection
                finally:
                    for cursor in connection.cursors:
                        cursor.close()
                connection.commit()
        except sqlite3.Error as error:
            raise turnlog.StorageError(str(error)) from error

    def query(self, sql, parameters=(), /):
        with self.reading() as tx:
            return tx.execute(sql, parameters).fetchall()

    def reading(self):
        return self._transaction("BEGIN")

    def writing(self, *, timeout=None, repeatable=False):
        return self._transaction("BEGIN IMMEDIATE")

    def owner(self):
        return self._token

    def is_alive(self, tx, owner):
        return owner in self._open_tokens

    def close(self):
        self._open_tokens.discard(self._token)


class TestABackendOfTheUsers(BackendSuite):
    @pytest.fixture
    def connect(self, path):
        turnlog.open(path).close()  # For the tables.
        open_tokens = set()
        return lambda: PlainSqlite(path, open_tokens)


class PlainPostgresTransaction:
    def __init__(self, connection):
        self._connection = connection

    def execute(self, sql, parameters=(), /):
        sql = re.sub(r"'[^']*'|\?", lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%"))
        return self._connection.execute(sql, parameters)

    def exclude(self, name, *, shared=False):
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self.execute(f"SELECT {function}(hashtext(current_schema()), hashtext(?))", (name,))


class PlainPostgres(PlainSqlite):
    """This is the same backend in the other dialect, on psycopg's ordinary calls."""

    dialect, for_update = "postgresql", " FOR UPDATE"

    def __init__(self, connect, open_tokens):
        super().__init__("a PostgreSQL store", open_tokens)
        self._connect, self._idle = connect, []

    @contextmanager
    def _transaction(self, begin):
        if self._token not in self._open_tokens:
            raise turnlog.StorageError("closed")
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            with connection.transaction():
                if begin == "BEGIN":
                    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                yield PlainPostgresTransaction(connection)
        except psycopg.Error as error:
            raise turnlog.StorageError(str(error)) from error
        finally:
            self._idle.append(connection)

    def close(self):
        super().close()
        while self._idle:
            self._idle.pop().close()


class TestAPostgresqlBackendOfTheUsers(BackendSuite):
    @pytest.fixture
    def connect(self, cluster, postgres_url):
        turnlog.open(postgres_url).close()  # For the tables.
        open_tokens = set()
        return lambda: PlainPostgres(lambda: cluster.connect(postgres_url), open_tokens)


def test_only_the_suite_needs_pytest():
    code = """
import sys
sys.modules["pytest"] = None
from turnlog.testing import check_projection
print("imported")
from turnlog.testing import BackendSuite
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "imported\n"
    assert "pip install pytest" in done.stderr
