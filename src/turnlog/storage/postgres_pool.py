"""A bounded set of connections, opened as they are needed. It has no threads, so it survives a fork."""

import threading
from contextlib import suppress

import psycopg

from ..log.errors import SessionClosed, StoreBusy
from .postgres_connection import Connection
from .postgres_url import Address


class Pool:
    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self._timeout = address, timeout
        self.closed = False
        self._free = threading.Semaphore(address.connections)
        self._idle: list[Connection] = []
        self._open: set[Connection] = set()

    def take(self) -> Connection:
        if not self._free.acquire(timeout=self._timeout):
            raise StoreBusy(
                f"all {self.address.connections} connections to {self.address.name} stayed in use for "
                f"{self._timeout:g} s. Nothing was lost: try again, or raise the URL's connections option."
            )
        try:
            with suppress(IndexError):
                while (connection := self._idle.pop()).is_stale():
                    self.drop(connection)
                return connection
            return self.connect()
        except BaseException:
            self._free.release()
            raise

    def give(self, connection: Connection) -> None:
        try:
            with suppress(psycopg.Error):
                connection.reset()
        finally:
            if connection.broken:
                self.drop(connection)
            else:
                self._idle.append(connection)
            self._free.release()
            if self.closed:
                self.close()

    def connect(self) -> Connection:
        """A connection that is not counted against the bound. End it with `drop`."""
        if self.closed:
            raise SessionClosed(f"the store at {self.address.name} is closed. Open it again.")
        connection = Connection(self.address, self._timeout)
        self._open.add(connection)
        return connection

    def drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()

    def close(self) -> None:
        """Connections in use are closed when they come back."""
        self.closed = True
        with suppress(IndexError):
            while True:
                self.drop(self._idle.pop())

    def for_child(self) -> "Pool":
        """After a fork. The child's copy of a socket would keep the parent's locks held after its death."""
        for connection in self._open:
            connection.disown()
        fresh = Pool(self.address, self._timeout)
        fresh.closed = self.closed
        return fresh
