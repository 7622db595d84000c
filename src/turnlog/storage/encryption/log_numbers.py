"""The numbers of an encrypted store's logs.

Content is tied to its log's number. If the database chose the whole number, whoever can write to it could give an old
one to a new session of their own, and so read what was stored under it. So the database counts in the high bits, which
keeps the order, and the low bits are a keyed hash of the session's first header.
"""

import hashlib

from ...log.errors import CorruptLog
from ..database import Transaction
from .database import dialect_of, keyed_hash

STEP = 2**28
"""The database's counter counts in steps of this size."""

_NEXT = {
    "sqlite": f"(coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'logs'), 0) / {STEP} + 1) * {STEP} + ?",
    "postgresql": f"nextval('logs_log_seq') * {STEP} + ?",
}


def next_number(tx: Transaction, header: bytes) -> tuple[str, int]:
    """Return the SQL for the number of a new log with this packed header, and its one parameter."""
    return _NEXT[dialect_of(tx)], _low_bits(tx, header)


def check_number(tx: Transaction, header: bytes, log: int) -> None:
    """Raise unless the database has given a new log the number that `next_number` asked for."""
    if log % STEP != _low_bits(tx, header):
        raise CorruptLog("the database changed a new session's number. Check it for triggers that are not turnlog's.")


def _low_bits(tx: Transaction, header: bytes) -> int:
    return int.from_bytes(keyed_hash(tx, hashlib.sha256(header).digest())[:4]) % STEP
