"""Reaching a session's owner from outside: `send`, `withdraw` and `cancel`."""

from typing import Literal, TypeAlias

from ..log.admission import admit
from ..log.attachments import inline_blobs
from ..log.blocks import Content
from ..log.errors import InvalidEvent, InvalidInput
from ..log.events import now_ms
from ..log.header import checked_text
from ..log.payloads import Payload, is_reserved
from ..log.strict_json import MAX_EVENT_SIZE
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.read.inbox_rows import open_state_at_end
from ..storage import inbox, logs, sub_agents, submissions
from ..storage.database import Database, Transaction
from ..storage.segment_table import query_in
from ..storage.upgrade import upgrade
from .submit import cancel_current, close_cancelled, withdraw_submission

TurnChoice: TypeAlias = int | Literal["running"] | None

# The other built-in types are the structure of a turn, which only its owner can keep right.
_SENDABLE = ("steering/message", "context/message", "user/message", "system/message", "session/title", "todo/write")


def send(
    db: Database,
    id: str,
    payload: Payload | Content,
    key: str | None,
    check: logs.Check = logs.any_log,
    *,
    turn: TurnChoice = None,
) -> bool:
    """Put an event in a session's inbox, tied to `turn` if one is given. Return False if `key` has been used before."""
    if isinstance(payload, Payload):
        draft = admit(payload)
    else:
        draft = admit("steering/message", {"content": payload, "source": {"kind": "user"}})
    if is_reserved(draft.type) and draft.type not in _SENDABLE:
        raise InvalidEvent(f"a {draft.type!r} event cannot be sent. Send one of your own, or {', '.join(_SENDABLE)}.")
    sent = inbox.SentEvent(draft.type, inline_blobs(draft.type, draft.data, draft.blobs.get), time=now_ms())
    if draft.size > MAX_EVENT_SIZE // 8:  # The stored form is larger, and an owner that runs 0.1.0 measures that.
        admit(sent.event_type, sent.data, check_custom=False)
    sent.key = None if key is None else checked_text(key, "key")
    if turn is not None:
        seen = logs.find(db, id)
        check(seen)
        check, sent.turn = logs.same_log(seen, id), _turn_number(turn, open_state_at_end(db, seen).turn, id)
        upgrade(db)  # Release 0.1 would deliver the event in any turn.
    with db.writing() as tx:
        return inbox.post(tx, logs.lock_named(db, tx, id, check), sent, sent.key)


def _turn_number(turn: TurnChoice, latest: int, id: str) -> int:
    """Return the number of the turn to tie an event to. If no turn is running, that is the one that ended last."""
    if turn == "running":
        return latest
    if type(turn) is not int or not 0 < turn <= latest:
        raise InvalidInput(f'turn must be "running" or one of the {latest} turns of session {id!r}, not {turn!r:.60}.')
    return turn


def withdraw(live_sessions: LiveSessions, id: str, key: str, check: logs.Check = logs.any_log) -> bool:
    """Take an entry out of a session's inbox. Return False if it is not there, or if an owner has taken it."""
    key, stored = checked_text(key, "key"), live_sessions.stored(id)
    db, seen = stored.db, stored.row
    check(seen)
    with db.reading() as tx:
        seen, _ = inbox.sent_to(tx, seen)
        was_sent = inbox.find(tx, seen, key) is not None
    if not was_sent:
        return withdraw_submission(db, seen, id, key)
    upgrade(db)  # An owner that runs release 0.1 would deliver the entry from its memory.
    open_state = open_state_at_end(db, seen)
    with db.writing() as tx:
        row = logs.lock_named(db, tx, id, logs.same_log(seen, id))
        found = inbox.find(tx, row, key)
        if found is None:
            return False
        number, sent = found
        # A turn that ended before the event was stored, as in a crash, leaves it taken but undelivered.
        if sent.taken and not sent.missed_its_turn(open_state):
            return False
        inbox.withdraw(tx, row, number)
        return True


def cancel(live_sessions: LiveSessions, id: str, check: logs.Check = logs.any_log) -> bool:
    """Cancel the oldest unfinished submission, or else a turn that is driven by hand. Return whether there was one."""
    db = live_sessions.stored(id).db  # This commits the start of a turn that is running in this store.
    with db.writing() as tx:
        row = logs.lock_named(db, tx, id, check)
        _cancel_sub_agents(db, tx, row)
        submission = cancel_current(db, tx, row)
        if submission is None:
            return _request_cancel(db, tx, row)
        if submission.worker is not None:
            _request_cancel(db, tx, row)
    close_cancelled(live_sessions, row, submission)
    return True


def cancel_everything(db: Database, tx: Transaction, row: logs.LogRow) -> None:
    """Cancel all of a locked log's unfinished submissions, and its running turn."""
    if submissions.may_have_any(db, tx, row):
        for waiting in submissions.not_started(tx, row.log):
            if waiting.is_untouched:
                submissions.drop(db, tx, row, waiting)
        cancel_current(db, tx, row)
    # Dropping a submission raises the row's `mail`, which numbers the request.
    _request_cancel(db, tx, logs.lock(db, tx, row.log) or row)


def _cancel_sub_agents(db: Database, tx: Transaction, parent: logs.LogRow) -> None:
    """Send a cancel request to every running sub-agent of a locked log."""
    for seen in sub_agents.descendants(query_in(tx), parent):
        # Even one with no owner is locked, so that whoever is opening it now goes on to see the parent's request.
        row = logs.lock(db, tx, seen.log)
        if row is not None:
            _request_cancel(db, tx, row)


def _request_cancel(db: Database, tx: Transaction, row: logs.LogRow) -> bool:
    """Send a cancel request to a locked log's owner, if it has one. Return whether the stored log shows a turn."""
    if row.owner is None or not db.is_alive(tx, row.owner):
        return False
    # The owner may have begun a turn that is not stored yet, so the request is sent either way.
    head = logs.unpack_head(row.head)
    turn = head.open_state.turn if head is not None and head.open_state.in_turn else None
    inbox.post(tx, row, inbox.CancelRequest(turn, time_ns=0), None)
    return row.state == logs.UNFINISHED if head is None else turn is not None
