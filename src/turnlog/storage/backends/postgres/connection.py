"""A connection to PostgreSQL makes a round trip only when an answer is needed.

Statements queue up until someone uses a result or calls `sync`, and then go out as one pipeline. So a statement's
error may be raised by a later call. The statements between two syncs are one transaction even without BEGIN.

A connection is `direct` if it reaches the server without a pooler. Only then does it leave settings and prepared
statements on the server between transactions. A pooler is recognised by announcing a process id that is not the
server's.

This module drives libpq itself, because psycopg's pipeline mode takes about twice the CPU for the same round trips.
`benchmarks/postgres_driver.py` compares the two.
"""

import os
import re
import selectors
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, TypeAlias

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result

from ...database import AnswerLost
from ...schema import LATEST_VERSION
from .url import Address

_Shape: TypeAlias = tuple[str, tuple[int, ...]]
"""A shape is a statement and the types of its parameters. Each shape is prepared once."""

_MOST_QUEUED = 256
_MOST_QUEUED_BYTES = 8 * 1024 * 1024
_MOST_PREPARED = 256
_FORGET_PREPARED = "DEALLOCATE ALL"
_ENCODINGS: dict[type, tuple[int, Callable[[Any], bytes | None]]] = {
    bytes: (17, bytes),
    int: (20, struct.Struct(">q").pack),
    str: (25, str.encode),
    float: (701, struct.Struct(">d").pack),
    bool: (16, struct.Struct("?").pack),
    type(None): (0, lambda _: None),
}
"""For each type of parameter, this gives PostgreSQL's type id and a function that makes its binary form."""
_SUCCESS = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

# Behind a pooler, each setting lasts for one transaction only. Sequential scans are off, because a plan that was
# made while a table was small would go on scanning it as it grows.
_SETTINGS = f"""
SELECT NOT pooled, set_config('search_path', ?, pooled), set_config('lock_timeout', ?, pooled),
    set_config('idle_in_transaction_session_timeout', ?, pooled),
    set_config('enable_seqscan', 'off', pooled), set_config('jit', 'off', pooled),
    set_config('turnlog.format', '{LATEST_VERSION}', pooled),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), pooled)
FROM (SELECT pg_backend_pid() <> ? AS pooled) AS link
"""


def milliseconds(seconds: float) -> str:
    """Format `seconds` for a timeout setting. The result is at least 1, because 0 would mean no timeout."""
    return str(max(1, int(seconds * 1000)))


class Pending:
    """A pending result is fetched from the server when it is first used, unless another has fetched it by then."""

    __slots__ = ("_connection", "count", "rows")

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self.rows: list[Any] = []
        self.count: int | None = None
        """This is None until the answer has come."""

    @property
    def rowcount(self) -> int:
        self._wait()
        return self.count or 0

    def fetchone(self) -> Any:
        self._wait()
        return self.rows.pop(0) if self.rows else None

    def fetchall(self) -> list[Any]:
        self._wait()
        rows, self.rows = self.rows, []
        return rows

    def _wait(self) -> None:
        if self.count is None:
            if self._connection.broken:
                raise AnswerLost("the connection to PostgreSQL was lost before an answer came.")
            self._connection.sync()
        assert self.count is not None


class Connection:
    """A connection serves one thread at a time, and raises psycopg's errors."""

    def __init__(self, address: Address, timeout: float) -> None:
        label = f"turnlog:{address.lease}s {address.parameters.get('application_name', '')}".strip()
        self._psycopg = psycopg.connect(**{**address.parameters, "application_name": label})
        self._libpq = self._psycopg.pgconn
        self._socket = self._libpq.socket
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._transformer = Transformer(self._psycopg)
        self._queue: list[tuple[_Shape, list[bytes | None], Pending]] = []
        self._queued_bytes = 0
        self._prepared: dict[_Shape, bytes] = {}
        self._names = count()
        self._schema = address.schema
        self._settings = (f'"{address.schema}"', milliseconds(timeout), f"{address.lease}s", self._libpq.backend_pid)
        self.direct = self.broken = False
        try:
            self._libpq.enter_pipeline_mode()
            self.direct = self.execute(_SETTINGS, self._settings).fetchone()[0]
        except BaseException:
            self.close()
            raise

    def begin(self, statement: str | None = None) -> None:
        """Start a transaction with `statement`. With none, the transaction ends at the next sync."""
        if statement is not None:
            self.execute(statement)
        if not self.direct:
            self.execute(_SETTINGS, self._settings)

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Pending:
        """Queue a statement. If the queue is full, what it holds is sent first."""
        if len(self._queue) >= _MOST_QUEUED or self._queued_bytes >= _MOST_QUEUED_BYTES:
            self.sync()
        types, values = [], []
        for value in parameters:
            oid, encode = _ENCODINGS.get(type(value)) or _encoding_of_subclass(value)
            types.append(oid)
            values.append(encode(value))
        self._queued_bytes += sum(map(len, filter(None, values)))
        pending = Pending(self)
        self._queue.append(((sql, tuple(types)), values, pending))
        return pending

    def exclude(self, name: str, *, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self.execute(f"SELECT {function}(hashtext(?), hashtext(?))", (self._schema, name))

    def sync(self) -> None:
        """Send the queued statements, read their answers, and raise the first error among them."""
        self.broken = True  # It stays broken if anything interrupts this before every answer has been read.
        expected = self._send()
        failure = None
        try:
            for target in expected:
                answer = self._receive()
                if answer.status not in _SUCCESS:
                    failure = failure or error_from_result(answer)
                    if not isinstance(target, Pending):
                        del self._prepared[target]
                elif isinstance(target, Pending):
                    if answer.ntuples:
                        target.rows = self._rows_of(answer)
                    target.count = answer.command_tuples or 0
            if (last := self._receive()).status != pq.ExecStatus.PIPELINE_SYNC:
                raise error_from_result(last)
        except psycopg.Error as error:  # A server that hangs up may have said why.
            raise failure or error from None
        self.broken = False
        if failure is not None:
            raise failure

    def _rows_of(self, answer: pq.abc.PGresult) -> list[Any]:
        self._transformer.set_pgresult(answer)
        rows: list[Any] = self._transformer.load_rows(0, answer.ntuples, tuple)
        self._transformer.set_pgresult(None)
        return rows

    def reset(self) -> None:
        """Forget what is queued, roll back what is open, and make room to prepare statements if there is none."""
        self._queue, self._queued_bytes = [], 0
        if not self.broken and self._libpq.transaction_status != pq.TransactionStatus.IDLE:
            self.execute("ROLLBACK")
            self.sync()
        if not self.broken and len(self._prepared) >= _MOST_PREPARED:
            # Most of them ran only once, and those that are in constant use are soon prepared again. They are
            # forgotten first, so that an interrupt cannot leave a name here that the server lacks.
            self._prepared = {}
            self.execute(_FORGET_PREPARED)
            self.sync()

    def is_stale(self) -> bool:
        """Return whether this idle connection is unusable. A server writes to one only when it is closing it."""
        return self.broken or bool(self._selector.select(0))

    def close(self) -> None:
        self.broken = True
        self._psycopg.close()

    def disown(self) -> None:
        """Close a forked child's copy of the socket without telling the server, so the parent can go on using it."""
        if self._libpq.status == pq.ConnStatus.OK:
            nowhere = os.open(os.devnull, os.O_RDWR)
            os.dup2(nowhere, self._socket, inheritable=False)
            os.close(nowhere)
        self.close()

    def _send(self) -> list[Pending | _Shape]:
        """Send the queue, and return what each answer will be for: a result, or a statement being prepared."""
        libpq, queue = self._libpq, self._queue
        self._queue, self._queued_bytes = [], 0
        expected: list[Pending | _Shape] = []
        for shape, values, pending in queue:
            sql, types = shape
            binary = [1] * len(values)
            name = self._prepared.get(shape)
            if name is None and self.direct and len(self._prepared) < _MOST_PREPARED and sql != _FORGET_PREPARED:
                name = self._prepared[shape] = b"t%d" % next(self._names)
                libpq.send_prepare(name, _numbered(sql), types)
                expected.append(shape)
            if name is None:
                libpq.send_query_params(_numbered(sql), values, types, binary, 1)
            else:
                libpq.send_query_prepared(name, values, binary, 1)
            expected.append(pending)
        libpq.pipeline_sync()
        if libpq.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while libpq.flush():
                self._wait()
            self._selector.modify(self._socket, selectors.EVENT_READ)
        return expected

    def _receive(self) -> pq.abc.PGresult:
        """Wait for the next answer in the pipeline, and return it."""
        for _ in range(2):  # None separates one statement's answer from the next.
            while self._libpq.is_busy():
                self._wait()
            if (answer := self._libpq.get_result()) is not None:
                return answer
        raise psycopg.OperationalError("the connection was lost")

    def _wait(self) -> None:
        self._selector.select()
        self._libpq.consume_input()


def _encoding_of_subclass(value: object) -> tuple[int, Callable[[Any], bytes | None]]:
    """Return the encoding of a value whose type inherits from a supported one, such as an enum."""
    return next(encoding for kind, encoding in _ENCODINGS.items() if isinstance(value, kind))


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> bytes:
    """Replace each `?` outside a quoted string with PostgreSQL's `$1`, `$2` and so on."""
    numbers = count(1)
    return re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql).encode()
