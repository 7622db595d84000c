"""The endpoints that sum things up for a person: what they may do, how work stands, and what it has cost."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

from ..log.blocks import as_blocks, text_of
from ..log.errors import CorruptLog
from ..log.spending import Tokens
from ..sessions.read.inbox_rows import open_state_at_end, read_inbox
from ..sessions.read.pages import filter_tags, stored_row_of
from ..sessions.read.views import stored_log_of
from ..storage import logs, submissions, work_list
from ..store.approvals import approvals_of
from ..store.store import live_sessions_of
from . import wire
from .access import ACTIONS
from .call import Call
from .overview_wire import (
    Caller,
    PromptState,
    SessionWork,
    SessionWorkQuery,
    Usage,
    UsageGroup,
    UsageQuery,
    WorkList,
    WorkQuery,
    WorkRow,
)
from .paging import take

_PREVIEW_LENGTH = 200


def caller(call: Call, given: wire.Nothing) -> Caller:
    """Return what the caller may do and see. It reads nothing from the store."""
    access = call.access
    return Caller([action for action in ACTIONS if access.allows(action)], bool(access.labels), access.sees_internals)


def session_work(call: Call, given: SessionWorkQuery) -> SessionWork:
    """Return what a session has in hand: its running turn, its submitted prompt, its approvals and its inbox."""
    view = call.view()
    stored, everything = read_inbox(stored_log_of(view))
    db, row = stored.db, stored.row
    turn = open_state_at_end(db, row).turn if view.status == "running" else None
    head = logs.unpack_head(row.head)
    with db.reading() as tx:
        work = work_list.work_of(db, tx, row)
        stopping = turn is not None and work_list.was_asked_to_stop(tx, row, turn)
    current = work.row if work is not None and work.row.outcome is None else None
    inbox = call.shown(everything)  # Hidden entries must not count in the total either.
    return SessionWork(
        turn=turn,
        can_tie=head is None or head.detailed,
        stopping=stopping or (current is not None and bool(current.cancelled)),
        takes_prompts=view.header.parent_call is None,
        unfinished=current is not None,
        prompt=None if work is None else _prompt_state(work),
        approvals=take(approvals_of(stored), given.limit)[0],
        inbox=take(inbox, given.limit)[0],
        inbox_total=len(inbox),
    )


def work(call: Call, given: WorkQuery) -> WorkList:
    """List the sessions whose prompt is `queued` (or running) or `retrying`, or whose last one has `failed`.

    The newest session is first. It reads no log.
    """
    labels = call.labels(given.label)
    if labels is None:
        return WorkList([], more=False)
    db = live_sessions_of(call.store).db
    found = work_list.list_work(db, given.group, filter_tags(None, None, labels), given.limit + 1)
    # The id may have passed to another session since, so the log is compared too.
    rows = [
        WorkRow(id, session.values.get("title"), session.updated_at, _prompt_state(each))
        for id, each in found[: given.limit]
        if (session := call.row_of(id, wire.ListFilter())) is not None and stored_row_of(session)[1] == each.row.log
    ]
    return WorkList(rows, len(found) > given.limit)


def usage(call: Call, given: UsageQuery) -> Usage:
    """Report tokens and dollars by day, for each model or each value of a label. Deleted sessions count too."""
    labels, priced = call.labels(given.label), find_spec("genai_prices") is not None
    if labels is None:
        return Usage(Tokens(), {}, [], 0, [], priced, (), ())
    read = partial(call.store.usage, labels=labels, since=given.since, until=given.until, tz=given.tz)
    report = read(by=["day", given.by], prices=priced)
    days: defaultdict[str, Tokens] = defaultdict(Tokens)
    groups: dict[str, UsageGroup] = {}
    for (day, name), tokens in report.groups.items():
        days[day] += tokens
        group = groups.setdefault(name, UsageGroup(name, Tokens(), {}))
        group.total += tokens
        group.days[day] = tokens

    def size(group: UsageGroup) -> tuple[float, int]:
        return (group.total.cost or 0) if given.rank == "cost" else 0, group.total.total

    largest = sorted(groups.values(), key=size, reverse=True)[: given.limit]
    label_names = sorted({pair.partition("=")[0] for pair in read(by="label").groups if "=" in pair})
    more = len(groups) - len(largest)
    return Usage(report.total, dict(days), largest, more, label_names, priced, report.unpriced, report.damaged)


def _prompt_state(work: work_list.Work) -> PromptState:
    row, body = work.row, submissions.Body()
    with suppress(CorruptLog):  # `verify` reports it, and its state can still be told.
        body = submissions.unpack_body(row.body)
    started = row.started is not None
    return PromptState(
        number=row.number,
        state=work.state,
        started=started,
        text=None if started or body.prompt is None else text_of(as_blocks(body.prompt))[:_PREVIEW_LENGTH],
        tries=row.failures + row.crashes,
        due_at=row.due,
        error=body.error if work.state == "failed" else None,
        had_data=body.had_data,
        default_queue=row.queue == submissions.queue_tag("default"),
    )
