"""Moving what was sent to a session from its inbox into its log.

An owner may hold an entry in memory for a long time, and the sender may withdraw it meanwhile. So the owner first
*takes* the entry, under the lock of the log's row, which a withdrawal also needs. Whichever comes first wins.
"""

import logging
from collections.abc import Callable
from functools import partial

from ...log.admission import Draft, admit
from ...log.errors import InvalidEvent
from ...log.strict_json import MAX_STORED_SIZE
from ...log.values import FrozenDict, to_json
from ...runtime.sync_async import Steps, Wait
from ...storage import inbox, logs
from ...storage.inbox import InboxEntry, SentEvent
from .buffer import WriteBuffer
from .recorder import Recorder

logger = logging.getLogger("turnlog")

UNDELIVERED = "turnlog/undelivered"


def delivering(recorder: Recorder, entries: list[InboxEntry]) -> Steps[None]:
    """Append the events of these inbox entries, except any that were withdrawn or that missed their turn."""
    buffer = recorder.buffer
    withdrawn: set[int] = set()
    if any(inbox.can_be_withdrawn(entry.body) for entry in entries):
        withdrawn = yield Wait(partial(_take, buffer, entries))
    with recorder.order:
        buffer.check_open()
        for entry in entries:
            if entry.number in withdrawn:
                buffer.pass_over(entry)
            elif buffer.holds(entry):  # Another thread may have delivered it during the wait.
                deliver(buffer, entry, recorder.append)


def deliver(buffer: WriteBuffer, entry: InboxEntry, append: Callable[..., object]) -> None:
    """Deal with one entry that has been taken. `append` is the recorder's, or the buffer's before there is one."""
    if not isinstance(entry.body, SentEvent):
        buffer.consume(entry)
    elif entry.body.missed_its_turn(buffer.open_state):
        buffer.pass_over(entry)
    else:
        append(admit_sent_event(entry.body), inbox_entry=entry)


def admit_sent_event(sent: SentEvent) -> Draft:
    """Validate an event from the inbox.

    If it is no longer valid, return a `turnlog/undelivered` event that holds it, so that the session still opens.
    """
    try:
        return admit(sent.event_type, sent.data, check_custom=False, limit=MAX_STORED_SIZE)
    except InvalidEvent as error:
        logger.error("a sent event cannot be delivered, and is logged as %r: %s", UNDELIVERED, error)
        text = to_json(sent.data).decode()
        return Draft(UNDELIVERED, FrozenDict(type=sent.event_type, reason=str(error), json=text), len(text), {})


def _take(buffer: WriteBuffer, entries: list[InboxEntry]) -> set[int]:
    """Take the entries, and return the numbers of those that are no longer the owner's to deliver."""
    db, owned = buffer.stored.db, buffer.stored.row
    with db.writing(repeatable=True) as tx:
        row = logs.lock(db, tx, owned.log)
        if row is None or row.epoch != owned.epoch:  # The next commit reports the loss.
            return {entry.number for entry in entries}
        return inbox.take(tx, row.log, entries)
