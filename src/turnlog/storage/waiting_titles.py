"""The title that `set_title` gave to a session that has an owner, until the owner has logged it.

It is an inbox entry under a key of its own, so a list finds it by an index, and a newer title replaces it.
"""

from collections.abc import Sequence

from ..log.errors import CorruptLog
from . import inbox
from .batched import all_rows, for_values
from .database import Transaction
from .encryption.values import found_at
from .logs import LogRow, tag_of

_KEY = tag_of("waiting", "title")


def post(tx: Transaction, row: LogRow, sent: inbox.SentEvent) -> None:
    """Make `sent` the log's waiting title. The caller must have locked `row`."""
    drop(tx, row.log)
    inbox.post(tx, row, sent, None)
    tx.execute("UPDATE inbox SET key = ? WHERE log = ? AND number = ?", (_KEY, row.log, row.mail + 1))


def drop(tx: Transaction, log: int) -> None:
    """Remove every title from a log's inbox, where a newer one makes it pointless."""
    inbox.mark_delivered(tx, log, [number for number, body in inbox.waiting(tx, log, 0) if inbox.is_title(body)])
    tx.execute("DELETE FROM inbox WHERE log = ? AND key = ?", (log, _KEY))


def load(tx: Transaction, wanted: Sequence[int]) -> dict[int, str]:
    """Return the waiting title of each of the `wanted` logs that has one."""
    sql = "SELECT log, number, body FROM inbox WHERE log IN ({rows}) AND key = ? AND body IS NOT NULL"
    titles = {}
    for log, number, body in all_rows(for_values(tx, sql, wanted, _KEY)):
        try:
            sent = inbox.unpack_body(found_at(body, "inbox", log, number))
        except CorruptLog:  # The owner skips it too.
            continue
        if isinstance(sent, inbox.SentEvent):
            titles[log] = sent.data["title"]
    return titles
