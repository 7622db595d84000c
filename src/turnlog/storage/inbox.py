"""The `inbox` table, where what anyone sends to a session waits for the session's owner.

An entry's body is dropped in the commit that holds its event, so it is delivered exactly once. Its key stays, to
refuse a repeat. The column `logs.mail` rises with each entry and each withdrawal, and so tells each commit of them.
"""

import logging
from typing import Any, NamedTuple, TypeGuard

import msgspec

from ..log.errors import CorruptLog
from ..log.open_state import OpenState
from ..log.values import to_json
from .database import Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at
from .logs import COLUMNS, LogRow, tag_of

logger = logging.getLogger("turnlog")

INTERNAL_TYPES = frozenset(["tool/decided"])
"""turnlog sends these events for its own purposes, so users can neither list nor withdraw them."""


class SentEvent(msgspec.Struct, tag="event", omit_defaults=True):
    """An event to append, with any blobs inline.

    `key` is the sender's, and `time` is when it was sent. With a `turn`, it may be delivered only during that turn.
    It is `taken` once an owner has set out to deliver it. The title of `set_title` is not `listed` to users.
    """

    event_type: str
    data: Any
    key: str | None = None
    time: int | None = None
    turn: int | None = None
    taken: bool = False
    listed: bool = True

    def missed_its_turn(self, open_state: OpenState) -> bool:
        """Return whether the event is tied to a turn that has ended, so that it will never be delivered."""
        return self.turn is not None and not (open_state.in_turn and open_state.turn == self.turn)


class CancelRequest(msgspec.Struct, tag="cancel"):
    """A request to stop the turn that was running when it was sent.

    `turn` is the one that the stored log showed open. `time_ns` is written as 0 and never read. Release 0.1.0 requires
    it, and stops any turn that began before it.
    """

    turn: int | None
    time_ns: int


class InboxEntry(NamedTuple):
    """One thing that was sent to a session. A log's entries are numbered from 1, in the order of sending."""

    number: int
    body: SentEvent | CancelRequest


_BODY = msgspec.json.Decoder(SentEvent | CancelRequest)
_WAITING = "SELECT number, body FROM inbox WHERE log = ? AND number > ? AND body IS NOT NULL ORDER BY number"


def pack_body(body: SentEvent | CancelRequest) -> bytes:
    return pack(to_json(body))


def stored_body(tx: Transaction, log: int, number: int, body: SentEvent | CancelRequest) -> bytes:
    """Return the column `body` for a log's entry with this number."""
    return encrypt(tx, pack_body(body), "inbox", log, number)


def unpack_body(stored: bytes) -> SentEvent | CancelRequest:
    body: SentEvent | CancelRequest = _BODY.decode(unpack(stored))
    return body


def post(tx: Transaction, row: LogRow, body: SentEvent | CancelRequest, key: str | None) -> bool:
    """Add an entry to the inbox, or return False if `key` was used before. The caller must have locked `row`."""
    inserted = tx.execute(
        "INSERT INTO inbox (log, number, key, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (row.log, row.mail + 1, None if key is None else tag_of(key), stored_body(tx, row.log, row.mail + 1, body)),
    ).rowcount
    if inserted:
        tx.execute("UPDATE logs SET mail = ? WHERE log = ?", (row.mail + 1, row.log))
    return bool(inserted)


def waiting(tx: Transaction, log: int, after: int) -> list[InboxEntry]:
    """Return the undelivered entries whose numbers are above `after`, in order. A damaged one is logged and skipped."""
    return _decoded(log, tx.execute(_WAITING, (log, after)).fetchall())


def take_at_resume(tx: Transaction, rows: list[LogRow]) -> list[list[InboxEntry]]:
    """Take and return each log's waiting entries, for an owner that has just acquired the logs.

    Repair ends any open turn, so an entry that is tied to a turn is left where it is.
    """
    results = [tx.execute(_WAITING, (row.log, 0)) if row.mail else None for row in rows]
    inboxes = []
    for row, result in zip(rows, results, strict=True):
        entries = [] if result is None else _decoded(row.log, result.fetchall())
        inboxes.append([entry for entry in entries if not is_tied(entry.body)])
        take(tx, row.log, inboxes[-1])
    return inboxes


def _decoded(log: int, rows: list[tuple[int, bytes]]) -> list[InboxEntry]:
    inbox_entries = []
    for number, body in rows:
        try:
            inbox_entries.append(InboxEntry(number, unpack_body(found_at(body, "inbox", log, number))))
        except CorruptLog:
            logger.error("inbox entry %d of log %d is damaged, and cannot be delivered", number, log)
    return inbox_entries


def count_waiting(tx: Transaction, log: int) -> int:
    """Return how many entries have not been delivered, including the damaged ones that `waiting` skips."""
    return int(tx.execute("SELECT count(body) FROM inbox WHERE log = ?", (log,)).fetchone()[0])


def can_be_withdrawn(body: SentEvent | CancelRequest) -> TypeGuard[SentEvent]:
    """Return whether an entry is an event that a user sent."""
    return isinstance(body, SentEvent) and body.event_type not in INTERNAL_TYPES


def is_tied(body: SentEvent | CancelRequest) -> bool:
    """Return whether an entry is an event that may be delivered only during one turn."""
    return isinstance(body, SentEvent) and body.turn is not None


def is_title(body: SentEvent | CancelRequest) -> TypeGuard[SentEvent]:
    return isinstance(body, SentEvent) and body.event_type == "session/title"


def key_of(number: int, sent: SentEvent) -> str:
    """Return the key by which an entry is listed. One that holds no key is named after its number."""
    return f"inbox-entry-{number}" if sent.key is None else sent.key


def sent_to(tx: Transaction, seen: LogRow) -> tuple[LogRow, list[tuple[int, SentEvent]]]:
    """Return a log's row as it is now, and the number and event of each entry that a user sent to it."""
    found = tx.execute(f"SELECT {COLUMNS} FROM logs WHERE log = ?", (seen.log,))
    entries = waiting(tx, seen.log, 0)
    rows = [row for row in map(LogRow._make, found.fetchall()) if row.name is not None and row.is_same_log(seen)]
    if not rows:
        return seen, []
    return rows[0], [(number, body) for number, body in entries if can_be_withdrawn(body) and body.listed]


def find(tx: Transaction, row: LogRow, key: str) -> tuple[int, SentEvent] | None:
    """Return the number and event of the entry that was sent with `key`, or else is listed by it."""
    keyed = tx.execute("SELECT number FROM inbox WHERE log = ? AND key = ?", (row.log, tag_of(key))).fetchone()
    for number, sent in sent_to(tx, row)[1]:
        if (number == keyed[0]) if keyed else (key_of(number, sent) == key):
            return number, sent
    return None


def take(tx: Transaction, log: int, entries: list[InboxEntry]) -> set[int]:
    """Mark entries as taken, and return the numbers of those that were withdrawn first.

    The caller must own the log, and have locked its row.
    """
    sql = "UPDATE inbox SET body = ? WHERE log = ? AND number = ? AND body IS NOT NULL"
    updates = {
        number: tx.execute(sql, (stored_body(tx, log, number, msgspec.structs.replace(body, taken=True)), log, number))
        for number, body in entries
        if can_be_withdrawn(body)
    }
    return {number for number, update in updates.items() if not update.rowcount}


def withdraw(tx: Transaction, row: LogRow, number: int) -> None:
    """Remove an entry that no owner has taken. The caller must have locked `row`."""
    mark_delivered(tx, row.log, [number])
    note_change(tx, row)


def note_change(tx: Transaction, row: LogRow) -> None:
    """Raise a log's counter without adding an entry, so that its owner, `prune` and `copy` all see a change."""
    tx.execute("UPDATE logs SET mail = mail + 1 WHERE log = ?", (row.log,))


def mark_delivered(tx: Transaction, log: int, numbers: list[int]) -> None:
    """Remove these entries. Of an entry with a key, the key stays."""
    for number in numbers:
        tx.execute("DELETE FROM inbox WHERE log = ? AND number = ? AND key IS NULL", (log, number))
        tx.execute("UPDATE inbox SET body = NULL WHERE log = ? AND number = ?", (log, number))
