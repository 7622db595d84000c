"""Submitting a prompt, reading its outcome, and cancelling it."""

import os
import time
from collections.abc import Mapping
from functools import partial

import msgspec

from ..log.admission import admit
from ..log.arguments import check_kind, check_range, checked_seconds
from ..log.attachments import inline_blobs
from ..log.blocks import Content, as_blocks, text_of
from ..log.errors import InvalidInput, QueueFull, SessionNotFound
from ..log.events import Selection, now_ms
from ..log.header import SessionHeader, check_id, checked_text, new_header
from ..log.strict_json import MAX_EVENT_SIZE, snapshot
from ..runtime.sync_async import Steps, Wait
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.turns.turn import admit_prompt
from ..sessions.work.claiming import claim, recover
from ..sessions.work.submitted_turn import SubmittedTurn
from ..sessions.write.new_log import NewLog
from ..storage import logs, submissions
from ..storage.database import Database, Transaction
from ..storage.logs import LogRow
from ..storage.openings import Creation, Opened
from ..storage.read_ahead import ReadAhead
from ..storage.stored_log import StoredLog
from ..storage.submissions import Body, Ending, Line, OutcomeStatus, SubmissionRow
from ..storage.upgrade import is_upgraded, upgrade
from ..storage.work_queue import Candidate, Holder

MAX_UNFINISHED = 1000
"""The most unfinished submissions that one session may have."""
MAX_DATA_SIZE = 1024 * 1024
_REPLIES = Selection(frozenset(["assistant/message"]))
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.1


class Submission(msgspec.Struct, frozen=True, rename="camel"):
    """A submitted prompt. `Submission(session_id, key)` is enough to ask for its outcome from another process.

    `after` is the seq to follow the session from. `new` is false if the key had been submitted before.
    """

    session_id: str
    key: str
    after: int = -1
    new: bool = False


class Outcome(msgspec.Struct, frozen=True):
    """How a submission ended. `text` is that of its last reply, or empty. `error` says why it failed."""

    status: OutcomeStatus
    text: str = ""
    error: str | None = None


class _NoSession(Exception):
    """This rolls back a submit's transaction, so that its session can be prepared."""


def submit(
    live_sessions: LiveSessions,
    id: str,
    prompt: Content | None,
    *,
    key: str | None,
    labels: Mapping[str, str] | None,
    queue: str,
    before: int | None,
    data: object,
    cwd: str | None = None,
    check: logs.Check = logs.any_log,
) -> Submission:
    """Store a submission, together with its session if that is new. `check` can refuse either kind of session."""
    header = new_header(id, created_at=now_ms(), cwd=cwd, parent=None, labels=labels, inherited_event_count=0)
    queue, body = checked_name(queue, "queue"), _checked_body(prompt, key, before, data)
    observer = live_sessions.store_listeners.observer
    observed = None if observer is None else observer.submitting(header.id, queue)
    if observed is None:
        return _store(live_sessions, header, queue, body, check)
    trace_parent, leaving = observed
    body.trace = None if trace_parent is None else dict(trace_parent)
    try:
        submission = _store(live_sessions, header, queue, body, check)
    except BaseException as error:
        leaving(error)
        raise
    leaving(None)
    return submission


def _store(live_sessions: LiveSessions, header: SessionHeader, queue: str, body: Body, check: logs.Check) -> Submission:
    if body.before is not None:
        live_sessions.settle(lambda buffer: buffer.header.id == header.id)

    write = partial(_write, live_sessions, header, queue, body, check)

    def upgrade_and_write() -> Submission:
        upgrade(live_sessions.db)
        return write()

    submission = live_sessions.known_upgrade.run(write, otherwise=upgrade_and_write)
    live_sessions.work_listeners.notify()
    return submission


def awaiting_outcome(live_sessions: LiveSessions, submission: Submission, wait: float) -> Steps[Outcome | None]:
    """Return a submission's outcome, or None if it still has none after `wait` seconds."""
    check_kind("submission", submission, Submission, "what submit() returned, or Submission(session_id, key)")
    id, key = check_id(submission.session_id), checked_text(submission.key, "key")
    deadline, pause = time.monotonic() + checked_seconds("wait", wait), _FIRST_POLL
    while True:
        with live_sessions.outcome_waiters.expecting((id, key), pause) as nap:
            outcome: Outcome | None = yield Wait(partial(read_outcome, live_sessions, id, key), "calls")
            if outcome is not None or (left := deadline - time.monotonic()) <= 0:
                return outcome
            nap.seconds = min(pause, left)
            yield nap
        pause = min(pause * 1.2, _LONGEST_POLL)


def read_outcome(live_sessions: LiveSessions, id: str, key: str) -> Outcome | None:
    """Return the outcome of the submission with this key, or None while it is unfinished."""
    db = live_sessions.db
    ending = live_sessions.known_upgrade.run(partial(submissions.ending_of, db, id, key), otherwise=lambda: None)
    if ending is None:
        logs.find(db, id)
        raise InvalidInput(f"nothing was submitted to session {id!r} with the key {key!r}. Use a Submission's own key.")
    return None if ending.outcome is None else Outcome(ending.outcome, _reply_text(db, ending), ending.error)


def cancel_current(db: Database, tx: Transaction, log_row: LogRow) -> SubmissionRow | None:
    """Cancel the log's oldest unfinished submission, and return it. Return None if there is none.

    One that has not touched the log ends here. Any other is only marked: call `close_cancelled` afterwards.
    """
    if not submissions.may_have_any(db, tx, log_row):
        return None
    row = submissions.current(tx, log_row.log)
    if row is not None and row.is_untouched:
        submissions.drop(db, tx, log_row, row)
    elif row is not None:
        submissions.mark_cancelled(db, tx, row)
    return row


def withdraw_submission(db: Database, seen: LogRow, id: str, key: str) -> bool:
    """Cancel the submission with this key, and return True, unless there is none or a worker has begun on it."""
    if not seen.mail or not is_upgraded(db):
        return False
    with db.writing() as tx:
        log_row = logs.lock_named(db, tx, id, logs.same_log(seen, id))
        row = submissions.by_key(tx, log_row.log, key)
        if row is None or not row.is_untouched:
            return False
        submissions.drop(db, tx, log_row, row)
        return True


def close_cancelled(live_sessions: LiveSessions, log_row: LogRow, row: SubmissionRow) -> None:
    """End a cancelled submission's turn now. If its session has a living owner, a worker does that instead."""
    if row.is_untouched:
        return
    db, name = live_sessions.db, log_row.name or b""
    recover(db, [Holder(row.log, name, row.number, row.worker, log_row.owner, 1)])
    candidate = Candidate(row.log, name, row.failures, row.crashes)
    for taken in claim(live_sessions, [candidate], attempts=1):
        with SubmittedTurn(taken, 1, alone=False, is_shutdown=lambda error: False):
            pass


def checked_name(value: object, what: str) -> str:
    """Return a key or a queue's name, refusing an empty one."""
    text = checked_text(value, what)
    if not text:
        raise InvalidInput(f"{what} must not be empty. Leave it out to get the default.")
    return text


def _refuse_sub_agent(log_row: LogRow) -> None:
    """Refuse a sub-agent's session, since unfinished work there would shut out the tool that runs it."""
    header = logs.unpack_header(log_row.header)
    if header.parent_call is not None:
        raise InvalidInput(
            f"session {header.id!r} is a sub-agent's, which its parent's tool runs. Submit to the parent, or to a fork."
        )


def _checked_body(prompt: Content | None, key: str | None, before: int | None, data: object) -> Body:
    """Check now whatever the turn will need, so that a bad submission fails its caller and not a worker."""
    key = os.urandom(12).hex() if key is None else checked_name(key, "key")
    if before is not None:
        check_range("before", before, 0)
    content = None
    if prompt is not None:
        draft = admit("user/message", {"content": prompt})
        content = inline_blobs(draft.type, draft.data, draft.blobs.get)["content"]
        if draft.size > MAX_EVENT_SIZE // 8:  # The stored form is a little larger, and the turn measures that.
            admit_prompt(content)
    return Body(key, content, before, snapshot(data, "the submitted data", MAX_DATA_SIZE)[0], now_ms())


def _write(live_sessions: LiveSessions, header: SessionHeader, queue: str, body: Body, check: logs.Check) -> Submission:
    """Store a submission in one transaction, unless its key has been used."""
    db, creation = live_sessions.db, None
    while True:
        try:
            with db.writing() as tx:
                log_row, line = _lock_or_create(db, tx, header.id, body.key, creation)
                check(log_row)
                logs.labelled(header.labels)(log_row)
                _refuse_sub_agent(log_row)
                if line.seen is not None:
                    return Submission(header.id, body.key, line.seen - 1, new=False)
                _check_room(tx, log_row, header.id, body)
                submissions.add(db, tx, log_row, line, queue, body)
                return Submission(header.id, body.key, log_row.count - 1, new=True)
        except _NoSession:  # Preparing a log can use the database, so it is done between transactions.
            new = NewLog.begin(db, header, live_sessions.open_buffer)
            new.finish(release=True)
            creation = new.as_creation()
            assert creation is not None
            creation.row = creation.row._replace(owner=None)


def _lock_or_create(db: Database, tx: Transaction, id: str, key: str, creation: Creation | None) -> tuple[LogRow, Line]:
    """Make the session from `creation` unless its id is taken, and return its locked row and its line."""
    if creation is not None and isinstance(created := creation.send(db, tx)(""), Opened):
        return created.row, Line()
    try:
        return submissions.lock_line(db, tx, id, key)
    except SessionNotFound:
        raise _NoSession from None


def _check_room(tx: Transaction, log_row: LogRow, id: str, body: Body) -> None:
    """Refuse a submission for which the log has too many others, or too few events."""
    if log_row.mail >= MAX_UNFINISHED and submissions.count_unfinished(tx, log_row.log) >= MAX_UNFINISHED:
        raise QueueFull(
            f"session {id!r} has {MAX_UNFINISHED} unfinished prompts, which is the limit, so this one was refused. "
            "Check that a worker is running, and submit it again later."
        )
    if body.before is not None and body.before > log_row.count:
        raise InvalidInput(f"cannot rewind session {id!r} to before seq {body.before}: it has {log_row.count} events.")


def _reply_text(db: Database, ending: Ending) -> str:
    """Read a reply's text from the log. The outcome keeps no copy, which redaction would have to find."""
    if ending.reply is None:
        return ""
    stored = StoredLog(db, ending.log_row)
    stored.read_ahead = ReadAhead([], has_history_mark=False, segments=[ending.segment] if ending.segment else [])
    event = next(stored.events(ending.reply, ending.reply + 1, _REPLIES), None)
    return "" if event is None else text_of(as_blocks(event.data["content"]))
