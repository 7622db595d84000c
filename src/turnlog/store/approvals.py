"""The approval queue, as anyone sees it from outside a session: `approvals` and `decide`."""

import json
import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from ..log.admission import admit
from ..log.arguments import check_kind, check_range
from ..log.blocks import ToolCall
from ..log.errors import CorruptLog, InvalidInput, SessionNotFound
from ..log.header import checked_text
from ..log.open_calls import OpenCall
from ..log.open_state import OpenState
from ..sessions.ownership.group_commit import has_more_than_chunks
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.read.calls import still_waiting, with_keys
from ..sessions.read.pages import MAX_PAGE, CursorPage, cursor_numbers
from ..sessions.read.prefix import Prefix
from ..storage import approvals, inbox, logs, submissions
from ..storage.approvals import Verdicts
from ..storage.confirmation import really_has
from ..storage.database import Database, Transaction
from ..storage.stored_log import StoredLog
from ..storage.upgrade import upgrade

logger = logging.getLogger("turnlog")

_Position = tuple[int, ...]
"""A session's `touched` and `log`, and a call's `seq` and `index`. Together they order the queue."""


class Approval(msgspec.Struct, frozen=True, rename="camel"):
    """A call that waits for a decision. `since` and `expires_at` are in epoch milliseconds."""

    session_id: str
    key: str
    call: ToolCall
    note: str | None
    since: int
    expires_at: int | None


class ApprovalList(CursorPage[Approval]):
    """A page of approvals. Pass `next_cursor` as `cursor` for the next page. It is None on the last page."""

    def __json__(self) -> dict[str, Any]:
        return {"approvals": self._rows, "nextCursor": self.next_cursor}


def list_approvals(live_sessions: LiveSessions, tags: list[bytes], limit: int, cursor: str | None) -> ApprovalList:
    """Return the page after `cursor` of the undecided calls in the sessions that have every one of `tags`."""
    check_range("limit", limit, 1, MAX_PAGE)
    after = (-1, -1, -1, -1) if cursor is None else tuple(cursor_numbers(cursor, 4))
    db = live_sessions.settle(has_more_than_chunks)
    found = list(islice(_queue(db, tags, after, batch=max(limit + 2, 50)), limit + 1))
    next_cursor = ".".join(map(str, found[limit - 1][0])) if len(found) > limit else None
    return ApprovalList([approval for _, approval in found[:limit]], next_cursor)


def approvals_of(stored: StoredLog) -> list[Approval]:
    """Return one log's undecided calls, in order."""
    open_state = _open_state(stored)
    if not open_state.undecided:
        return []
    with stored.db.reading() as tx:
        verdicts = approvals.verdicts(stored.db, tx, stored.row.log)
    return [_approval(stored, call) for call in _undecided(open_state, verdicts)]


def decide(
    live_sessions: LiveSessions,
    id: str,
    key: str,
    approve: bool,
    arguments: str | None,
    by: str | None,
    reason: str | None,
    check: logs.Check = logs.any_log,
) -> bool:
    """Put a decision in a session's inbox. Return False if the call does not wait for one."""
    decision = _checked_decision(key, approve, arguments, by, reason)
    stored = live_sessions.stored(id)
    db = stored.db
    check(stored.row)
    while True:
        open_state = _open_state(stored)
        if not any(call.logged_key == key for call in open_state.undecided):
            return False
        upgrade(db)  # Release 0.1.0 would run a call that was refused.
        with db.writing() as tx:
            row = logs.lock_named(db, tx, id, logs.same_log(stored.row, id))
            head = logs.unpack_head(row.head)
            moved_on = (row.count, row.rewrites) != (stored.row.count, stored.row.rewrites)
            stored = StoredLog(db, row)
            if moved_on:
                if head is None or not _has_keys(head.open_state):
                    continue  # The log has to be read again, which cannot be done inside this transaction.
                open_state = head.open_state
            undecided = _undecided(open_state, approvals.verdicts(db, tx, row.log))
            call = next((call for call in undecided if call.logged_key == key), None)
            if call is None or approvals.is_closed_to_decisions(db, tx, row, call) or _is_cancelled(tx, row.log):
                return False
            address = {"callId": call.id, "callSeq": call.seq, "callIndex": call.index}
            inbox.post(tx, row, inbox.SentEvent(approvals.DECIDED, decision | address), None)
            if approve:
                approvals.note_approval(tx, row.log, key)
            submissions.wake(db, tx, row.log)
            return True


def _is_cancelled(tx: Transaction, log: int) -> bool:
    """Return whether the log's waiting calls are those of a prompt that was cancelled, and has yet to be closed."""
    submission = submissions.current(tx, log)
    return submission is not None and submission.started is not None and bool(submission.cancelled)


def _checked_decision(key: str, approve: bool, arguments: str | None, by: str | None, reason: str | None) -> Any:
    """Return the data of a `tool/decided` event, apart from what only the log can tell of the call."""
    check_kind("approve", approve, bool, "True or False")
    data: dict[str, Any] = {"callId": "", "callKey": checked_text(key, "key"), "approve": approve}
    if arguments is not None:
        check_kind("arguments", arguments, str, "a JSON string, such as json.dumps(arguments) returns")
        if not approve:
            raise InvalidInput("a refused call does not run, so it takes no arguments. Leave them out, or approve it.")
        try:
            json.loads(arguments, parse_constant=int)  # NaN and Infinity are not JSON, and `int` refuses them.
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"arguments must be valid JSON: {error}.") from None
        data["arguments"] = arguments
    data |= {name: checked_text(text, name) for name, text in (("by", by), ("reason", reason)) if text is not None}
    return admit(approvals.DECIDED, data).data


def _queue(db: Database, tags: list[bytes], after: _Position, batch: int) -> Iterator[tuple[_Position, Approval]]:
    """Yield the undecided calls that come after `after`, in order, reading `batch` sessions at a time."""
    start = after[0], after[1]
    while True:
        found = approvals.open_logs(db, tags, start, batch)
        for row, verdicts in found:
            try:
                stored = StoredLog(db, row)
                calls = _undecided(_open_state(stored), verdicts) if really_has(db, row, tags) else []
            except SessionNotFound:
                continue
            except CorruptLog as error:  # One damaged session must not hide every other approval.
                logger.error("the approvals of log %d cannot be listed: %s", row.log, error)
                continue
            for call in calls:
                position = (row.touched, row.log, call.seq, call.index)
                if position > after:
                    yield position, _approval(stored, call)
        if len(found) < batch:
            return
        last, _ = found[-1]
        start = (last.touched, last.log + 1)


def _open_state(stored: StoredLog) -> OpenState:
    """Return a log's open state with its keys. Events are read only if it has no head, or 0.1.0 left calls waiting."""
    head = logs.unpack_head(stored.row.head)
    if head is not None and (_has_keys(head.open_state) or not head.open_state.deferred):
        return head.open_state
    return with_keys(stored, Prefix(stored, stored.row.count).open_state())


def _has_keys(open_state: OpenState) -> bool:
    return open_state.is_detailed and all(call.logged_key for call in open_state.undecided)


def _undecided(open_state: OpenState, verdicts: Verdicts) -> list[OpenCall]:
    return [call for call in still_waiting(open_state, verdicts) if call.is_undecided]


def _approval(stored: StoredLog, call: OpenCall) -> Approval:
    deferral, key = call.deferral, call.logged_key
    assert deferral is not None
    assert key is not None
    return Approval(stored.header.id, key, call.call, deferral.note, deferral.since, deferral.expires_at)
