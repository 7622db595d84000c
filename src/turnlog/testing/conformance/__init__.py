"""The tests that every backend passes."""

from .logs import LogTests
from .ownership import OwnershipTests
from .transactions import TransactionTests


class BackendSuite(TransactionTests, LogTests, OwnershipTests):
    """Subclass it under a name that pytest collects, and give it a `connect` fixture.

    `connect()` returns a new `turnlog.storage.database.Database` on one store, which is empty when the test
    starts. If a store cannot have a second client, set `shared = False`, and it is called only once.
    """
