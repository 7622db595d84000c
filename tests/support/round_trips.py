"""This helper counts the round trips that a store makes to the tests' own PostgreSQL server."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import turnlog
from tests.support.postgres import Cluster
from tests.support.proxy import Proxy

_STATEMENT = re.compile(rb"B....\0t\d+\0\s*([A-Z][ -~\n]{0,59})", re.DOTALL)


@contextmanager
def counting_store(cluster: Cluster, url: str, **options: Any) -> Iterator[tuple[turnlog.SessionStore, list[str]]]:
    """Open the store at `url`, and give it with a list that gains the statements of each round trip.

    Use the store once and clear the list before counting, since a new connection makes a round trip of its own.
    """
    trips: list[str] = []
    with Proxy(cluster.port) as proxy:
        proxy.decide = lambda request: trips.append(b"; ".join(_STATEMENT.findall(request)).decode())
        # A long lease keeps its renewals out of the count.
        with turnlog.open(cluster.via(proxy.port, f"{url}&lease=9999"), **options) as store:
            yield store, trips
