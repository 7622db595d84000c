"""Gives each sample of a race an empty database."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tests.support.postgres import Cluster


@contextmanager
def new_database(cluster: Cluster | None) -> Iterator[str]:
    """Yield the URL of a new database in `cluster`, or without one, the path for a new SQLite file."""
    if cluster is None:
        with tempfile.TemporaryDirectory() as folder:
            yield str(Path(folder, "store.db"))
        return
    database = f"race_{uuid4().hex}"
    with cluster.connect() as connection:
        connection.execute(f"CREATE DATABASE {database}")
        try:
            yield cluster.server_url().removesuffix("postgres") + database
        finally:
            connection.execute(f"DROP DATABASE {database} WITH (FORCE)")
