"""The endpoints of submitted prompts, approvals and the inbox.

As in `writes.py`, each reads or changes only the log whose labels were checked, even if its id has changed hands.
"""

import hashlib
import uuid
from collections.abc import Mapping
from functools import partial

from ..log.errors import InvalidInput
from ..log.values import to_json
from ..runtime.sync_async import twin
from ..sessions.read.inbox_rows import read_inbox
from ..sessions.read.views import SessionView, stored_log_of
from ..storage import logs
from ..store import approvals as deciding
from ..store import send as sending
from ..store import submit as submitting
from ..store.store import live_sessions_of
from ..store.submit import Submission
from . import wire, work_wire
from .access import Refused, require
from .call import Call, same_log
from .narrowing import is_from_a_user
from .paging import take


def start(call: Call, given: work_wire.Start) -> work_wire.Submitted:
    """Queue a prompt in a new session, which gets the caller's labels. A repeated `key` returns the first session."""
    labels = call.access.labels or given.labels or {}
    id = uuid.uuid4().hex if given.key is None else _id_for_key(labels, given.key)

    def check(row: logs.LogRow) -> None:
        if not call.access.covers(logs.unpack_header(row.header)):
            raise logs.exists(id)

    return _submit(call, id, given, before=None, check=check)


def submit(call: Call, given: work_wire.Submit) -> work_wire.Submitted:
    """Queue a prompt for a worker. `before` rewinds first, and with no prompt the turn carries on from the history.

    If the session does not exist, it is created only for a caller who sees everything.
    """
    if not call.access.labels and call.access.sees_internals:
        return _submit(call, call.id, given, before=given.before, check=logs.any_log)
    # Ids are shared by all users, so choosing a new one would tell which are taken, or take another user's next.
    view = call.view()
    if given.before is not None and not _is_edit_or_regeneration(view, given.before, given.prompt):
        raise Refused(403, "`before` must be the seq of a reply, or that of a prompt together with a new `prompt`.")
    return _submit(call, view.id, given, before=given.before, check=same_log(view))


async def outcome(call: Call, given: work_wire.OutcomeQuery) -> work_wire.Result:
    """Return how the prompt with this `key` ended, waiting up to `wait` seconds for it to end."""
    view = await twin(call.view)()
    try:
        found = await call.store.aoutcome(Submission(view.id, given.key), wait=given.wait)
    except InvalidInput:
        raise Refused(404, f"nothing was submitted to session {view.id!r} with that key.") from None
    finally:
        # The outcome is read by id. An id never returns to a log, so if it leads there now, it did throughout.
        same_log(view)(await twin(logs.find)(stored_log_of(view).db, view.id))
    return work_wire.Result(None if found is None else work_wire.Outcome(found.status, found.text, found.error))


def approvals(call: Call, given: work_wire.ApprovalsQuery) -> work_wire.Approvals:
    """List the calls that wait for a decision, from the session that has waited longest on. It reads no log."""
    labels = call.labels(given.label)
    if labels is None:
        return work_wire.Approvals([], None)
    read = partial(call.store.approvals, labels=labels, cursor=given.cursor)
    rows = read(limit=given.limit)
    fitting, left_out = take(rows, given.limit)
    if left_out is not None:
        rows = read(limit=len(fitting))  # The cursor must be that of the shorter page.
    seen = {id for id in {row.session_id for row in rows} if call.access.sees_internals or call.sees(id)}
    return work_wire.Approvals([row for row in rows if row.session_id in seen], rows.next_cursor)


def session_approvals(call: Call, given: wire.Nothing) -> work_wire.Approvals:
    """List all of one session's calls that wait for a decision."""
    return work_wire.Approvals(deciding.approvals_of(stored_log_of(call.view())), None)


def decide(call: Call, given: work_wire.Decide) -> work_wire.Decided:
    """Approve or refuse the waiting call that has this `key`. `arguments` is a JSON string to run it with."""
    access = call.access
    if given.arguments is not None:
        require(access, "amend")
    if given.by is not None and (access.labels or access.name is not None):
        raise Refused(403, "the server records who decides. Leave `by` out.")
    view, by = call.view(), given.by if access.name is None else access.name
    live_sessions = live_sessions_of(call.store)
    return work_wire.Decided(
        deciding.decide(
            live_sessions, view.id, given.key, given.approve, given.arguments, by, given.reason, same_log(view)
        )
    )


def inbox(call: Call, given: work_wire.InboxQuery) -> work_wire.Inbox:
    """List what was sent or submitted and is not in the log as of `asOfSeq`, oldest first, from position `start`."""
    stored, everything = read_inbox(stored_log_of(call.view()))
    rows = call.shown(everything)  # Hidden entries must not count in `start` and `total` either.
    return work_wire.Inbox(take(rows[given.start :], given.limit)[0], len(rows), stored.row.count - 1)


def withdraw(call: Call, given: work_wire.Withdraw) -> work_wire.Withdrawn:
    """Take an entry out of the inbox. A caller who is limited by labels can withdraw only a user's messages."""
    view = call.view()
    if call.access.labels or not call.access.sees_internals:
        # A submitted prompt can have the same key as a sent entry, and it is the sent one that would go.
        rows = [row for row in read_inbox(stored_log_of(view))[1] if row.key == given.key]
        if not call.shown(rows):
            return work_wire.Withdrawn(False)
        if not all(is_from_a_user(row.type, row.data) for row in rows):
            raise Refused(403, "this entry was sent by the service, so only the service can withdraw it.")
    return work_wire.Withdrawn(sending.withdraw(live_sessions_of(call.store), view.id, given.key, same_log(view)))


def _submit(
    call: Call,
    id: str,
    given: work_wire.Start | work_wire.Submit,
    *,
    before: int | None,
    check: logs.Check,
) -> work_wire.Submitted:
    # A handler trusts its queue and its data, and labels decide who else sees a session and who pays for it.
    if call.access.labels and (given.labels, given.queue, given.data) != (None, None, None):
        raise Refused(403, "only a caller who sees every session may choose `labels`, `queue` or `data`.")
    made = submitting.submit(
        live_sessions_of(call.store),
        id,
        given.prompt,
        key=given.key,
        labels=call.access.labels or given.labels,
        queue="default" if given.queue is None else given.queue,
        before=before,
        data=given.data,
        check=check,
    )
    return work_wire.Submitted(made.session_id, made.key, made.after, made.new)


def _id_for_key(labels: Mapping[str, str], key: str) -> str:
    """Return the id of the session that `key` starts. A retry gets the same one, and another user's key never does."""
    return hashlib.sha256(to_json([sorted(labels.items()), key])).hexdigest()[:32]


def _is_edit_or_regeneration(view: SessionView, before: int, prompt: str | None) -> bool:
    """Return whether a user may make this rewind. Another could drop the system prompt or the question."""
    if before > view.last_seq:
        return False
    event = view.events[before]
    return event.type == "assistant/message" or (prompt is not None and is_from_a_user(event.type, event.data))
