"""A session's inbox as its users see it: what was sent to the session, and is not in its log."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from ...log.errors import CorruptLog
from ...log.event_types import MESSAGE_TYPES
from ...log.open_state import OpenState
from ...log.values import freeze
from ...storage import inbox, logs, submissions
from ...storage.database import Database
from ...storage.logs import LogRow
from ...storage.stored_log import StoredLog
from .prefix import Prefix


class InboxRow(msgspec.Struct, frozen=True, rename="camel"):
    """One thing that was sent to a session. Pass `key` to `store.withdraw`.

    `type` and `data` are those of its event. `sent_at` is in epoch milliseconds, and is None if turnlog 0.1 sent it.
    `turn` is the turn that it is tied to, if any. Its status is `undelivered` once that turn has ended without it.
    A submitted prompt is a `user/message` whose status is `queued`. Its content is empty if it only continues.
    """

    key: str
    type: str
    data: Any
    sent_at: int | None
    turn: int | None
    status: Literal["waiting", "undelivered", "queued"]

    @property
    def text(self) -> str:
        """The text of the message, which is empty for an event of another kind."""
        blocks = self.data["content"] if self.type in MESSAGE_TYPES else ()
        return "".join([block["text"] for block in blocks if block["type"] == "text"])


def read_inbox(stored: StoredLog) -> tuple[StoredLog, list[InboxRow]]:
    """Return the log and what is in its inbox, oldest first, as they both stood at one moment."""
    if not stored.row.mail:
        return stored, []
    with stored.db.reading() as tx:
        row, sent_events = inbox.sent_to(tx, stored.row)
        queued = submissions.not_started(tx, row.log) if submissions.may_have_any(stored.db, tx, row) else []
        is_abandoned = any(sent.turn for _, sent in sent_events) and not (
            row.owner is not None and stored.db.is_alive(tx, row.owner)
        )
    if row != stored.row:
        stored = StoredLog(stored.db, row, generation=stored.generation)
    open_state = open_state_at_end(stored.db, row)

    def has_missed_its_turn(sent: inbox.SentEvent) -> bool:
        # A crashed turn stays open until it is repaired. An owner that only seems dead may yet log what it has taken.
        return sent.missed_its_turn(open_state) or (is_abandoned and sent.turn is not None and not sent.taken)

    by_number = {
        number: InboxRow(
            key=inbox.key_of(number, sent),
            type=sent.event_type,
            data=freeze(sent.data),
            sent_at=sent.time,
            turn=sent.turn,
            status="undelivered" if has_missed_its_turn(sent) else "waiting",
        )
        for number, sent in sent_events
    }
    for submission in queued:
        with suppress(CorruptLog):  # `verify` reports it, and the rest of the inbox can still be read.
            body = submissions.unpack_body(submission.body)
            data = freeze({"content": body.prompt or [], "source": {"kind": "user"}})
            by_number[submission.number] = InboxRow(body.key, "user/message", data, body.time, None, "queued")
    return stored, [by_number[number] for number in sorted(by_number)]


def open_state_at_end(db: Database, row: LogRow) -> OpenState:
    """Return what is open at the end of a stored log. Events are read only if it has no sound head."""
    head = logs.unpack_head(row.head)
    return Prefix(StoredLog(db, row), row.count).open_state() if head is None else head.open_state
