"""From a URL to a database."""

import os
import re

from ..log.errors import InvalidInput
from .database import Database
from .sqlite import FileDatabase, MemoryDatabase


def connect(url: str | os.PathLike[str], *, create: bool, timeout: float) -> Database:
    location = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(location, str) or not location or "\0" in location:
        raise InvalidInput("a store is a file path, a postgresql:// URL or ':memory:'.")
    if location == ":memory:":
        return MemoryDatabase(timeout=timeout)
    if scheme := re.match(r"([a-zA-Z][\w+.-]+)://", location):
        # The rest of the URL may hold a password.
        raise InvalidInput(f"turnlog has no backend for {scheme[1]}:// URLs. For SQLite, give a plain path.")
    return FileDatabase(os.path.expanduser(location), create=create, timeout=timeout)
