"""This module chooses the backend for a store's location, and opens it."""

import os
import re
from functools import partial
from typing import TYPE_CHECKING

from ...log.errors import InvalidInput, StorageError
from ..database import Database, OnCreate
from ..encryption import keys
from ..encryption.secret import KeyArgument, secret_of
from ..schema import FIRST_VERSION
from .sqlite.database import MemoryDatabase
from .sqlite.file import FileDatabase
from .sqlite.read_only import ReadOnlyDatabase, is_read_only

if TYPE_CHECKING:
    from .postgres.database import PostgresDatabase


def connect(url: str | os.PathLike[str], *, create: bool, timeout: float, key: KeyArgument = None) -> Database:
    """Open the database at `url`, which is a file path, a PostgreSQL URL or ":memory:". With a key, it is encrypted."""
    # A store in memory has nothing at rest, so the key in the environment is not meant for it.
    secret = None if key is None and url == ":memory:" else secret_of(key)
    on_create = None
    if secret is not None:
        keys.require_library()
        on_create = partial(keys.encrypt_new_store, secret)
    backend = _backend(url, on_create, create=create, timeout=timeout)
    try:
        if secret is not None:
            return keys.unlock(backend, backend.version, secret)
        if backend.version > FIRST_VERSION:
            keys.refuse_encrypted(backend)
        return backend
    except BaseException:
        backend.close()
        raise


def _backend(
    url: str | os.PathLike[str], on_create: OnCreate | None, *, create: bool, timeout: float
) -> "MemoryDatabase | FileDatabase | ReadOnlyDatabase | PostgresDatabase":
    location = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(location, str) or not location or "\0" in location:
        raise InvalidInput("a store is a file path, a postgresql:// URL or ':memory:'.")
    if location == ":memory:":
        return MemoryDatabase(timeout=timeout, on_create=on_create)
    if location.startswith(("postgresql://", "postgres://")):
        return _postgres(location, on_create, create=create, timeout=timeout)
    # Plain paths skip this check, because compiling its patterns would be a third of the time to open a file.
    if ":/" in location or "=" in location:
        _refuse_address(location)
    path = os.path.expanduser(location)
    if is_read_only(path):
        return ReadOnlyDatabase(path, timeout=timeout)
    return FileDatabase(path, create=create, timeout=timeout, on_create=on_create)


def _refuse_address(location: str) -> None:
    """Raise if `location` is a server's address that would otherwise be taken for a file name.

    The errors leave the location out, because it may hold a password.
    """
    if scheme := re.match(r"([a-zA-Z][\w+.-]+)://", location):
        raise InvalidInput(
            f"turnlog has no backend for {scheme[1]}:// URLs. Give a postgresql:// URL, or a plain path for SQLite."
        )
    if re.search(r"postgres(ql)?:/|(^|\s)(host|dbname|password)\s*=", location, re.IGNORECASE):
        raise InvalidInput("that looks like a PostgreSQL address. Write it as a URL that starts with postgresql://.")


def _postgres(url: str, on_create: OnCreate | None, *, create: bool, timeout: float) -> "PostgresDatabase":
    """Open a PostgreSQL store. The backend is imported only now, because psycopg is optional."""
    try:
        from .postgres.database import PostgresDatabase
    except ImportError as error:
        raise StorageError(
            f"PostgreSQL needs psycopg, which cannot be imported ({error}). In a clone of turnlog, run: "
            'pip install ".[postgres]"'
        ) from error
    return PostgresDatabase(url, create=create, timeout=timeout, on_create=on_create)
