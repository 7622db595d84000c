"""Deleting sessions, or the detail of their streams. It happens only when asked, and never to a live session."""

import logging
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import msgspec

from ..log.errors import CorruptLog, InvalidInput, SessionBusy, SessionExists, SessionNotFound, StorageError
from ..log.values import FrozenDict
from ..sessions.ownership.group_commit import borrows_a_blob
from ..sessions.ownership.live_sessions import LiveSessions
from ..storage import (
    chunk_pruning,
    deletion,
    disk_space,
    event_rewrites,
    inbox,
    logs,
    mirrors,
    sub_agents,
    submissions,
    usage_tables,
)
from ..storage.confirmation import unconfirmed
from ..storage.database import Database, Transaction
from ..storage.event_rewrites import Change
from ..storage.logs import LogRow
from ..storage.segment_table import Query, query_in
from ..storage.store_scans import Progress, id_of, matching_sessions, unpublished_logs
from ..storage.stored_log import StoredLog
from .disk_usage import SessionSize
from .mirrors import OUT_OF_DATE, left_behind, tell, warn_of
from .paused_runs import why_paused
from .rewrite import hold, rewrite
from .usage.counting import keeping_usage

logger = logging.getLogger("turnlog")

PER_WRITE = 100
NOT_CONFIRMED = "is in the index of these labels, but its header is damaged or does not have them"
_NOT_IDLE = {logs.UNFINISHED: "was interrupted", logs.SUSPENDED: "waits for an approval or an answer"}


class Pruned(msgspec.Struct, frozen=True, rename="camel"):
    """What `prune` removed or, in a dry run, would remove.

    `skipped` says why each session that was picked stays. `abandoned` counts the remains of imports that were
    killed half way. `unreached` says why a plugin may still have a copy of what was removed.
    """

    sessions: tuple[SessionSize, ...]
    skipped: FrozenDict[str, str]
    abandoned: int
    dry_run: bool
    unreached: FrozenDict[str, str] = FrozenDict()


class Choice(NamedTuple):
    """Which sessions to prune. A session is picked if it meets every condition that is given.

    Pruning by age spares the sessions that have work waiting, unless `unfinished` is set.
    """

    ids: Iterable[str] | None
    older_than: timedelta | None
    tags: list[bytes]
    unfinished: bool


def delete(live_sessions: LiveSessions, id: str, expect_seq: int | None, check: logs.Check = logs.any_log) -> None:
    """Delete one session with its sub-agents, and tell the plugins that mirror it."""
    live_sessions.settle(borrows_a_blob)
    with live_sessions.reserve(id, partial(live_sessions.busy, check=check)):
        db = live_sessions.db
        owner = db.owner()
        usage_tables.set_up(db)
        with db.writing() as tx:
            usage_tables.lock(tx)
            try:
                going = [logs.acquire(db, tx, id, owner, expect_seq, check)]
                children = sub_agents.descendants(query_in(tx), going[0])
            except SessionNotFound:
                going, children = [], _left_behind(query_in(tx), id, check)
                if not children or expect_seq is not None:
                    raise
            for seen in children:
                if (row := logs.lock(db, tx, seen.log)) is not None and row.name is not None:
                    if row.owner is not None and db.is_alive(tx, row.owner):
                        raise SessionBusy(f"session {id!r} {_has_open(row)}, so nothing was deleted. Close that first.")
                    going.append(row)
            _delete_locked(db, tx, going)
    if failures := tell(live_sessions.store_listeners.deleted, [id_of(row) for row in going]):
        failed, why = next(iter(failures.items()))
        raise StorageError(f"session {failed!r} was deleted, but {why}.")
    try:
        warn_of(list(dict.fromkeys(place for row in going for place in mirrors.places_of(db, row.log))))
    except StorageError as error:  # The deletion has landed, so the caller must not be told to try it again.
        logger.warning("session %r was deleted, but its mirrors could not be checked: %s", id, error)


def _left_behind(query: Query, id: str, check: logs.Check = logs.any_log) -> list[LogRow]:
    """Return the sub-agents of a session that is gone, at every depth, without those that `check` refuses."""
    found: dict[int, LogRow] = {}
    for child in sub_agents.left_behind(query, id):
        with suppress(SessionExists):
            check(child)
            found |= {row.log: row for row in (child, *sub_agents.descendants(query, child))}
    return [found[log] for log in sorted(found)]


def _has_open(sub_agent: LogRow) -> str:
    return f"has a sub-agent, {id_of(sub_agent)!r}, that is open for writing"


def prune(
    live_sessions: LiveSessions, choice: Choice, *, chunks_only: bool, dry_run: bool, progress: Progress | None
) -> Pruned:
    """Delete the chosen sessions, or with `chunks_only` the detail of their streams, and give the space back."""
    if choice.ids is None and choice.older_than is None and not choice.tags and not chunks_only:
        raise InvalidInput("say what to prune: by id, by age, by label, or only the chunks. Nothing was removed.")
    db = live_sessions.db
    rows = _picked(db, choice)
    doubtful = unconfirmed(db, rows, choice.tags)
    skipped = {id_of(row): NOT_CONFIRMED for row in rows if row.log in doubtful}
    rows = [row for row in rows if row.log not in doubtful]
    outdated = mirrors.outdated(db)
    report = progress or (lambda done, total: None)
    if chunks_only:
        sizes = _prune_chunks(live_sessions, rows, skipped, dry_run, report)
    else:
        only_idle = choice.older_than is not None and not choice.unfinished
        if choice.older_than is not None:  # A sub-agent is as old as its parent.
            rows = [row for row in rows if not _has_its_parent(db, row) and not _holds_shared_state(row)]
        sizes = _delete(live_sessions, rows, skipped, dry_run, report, only_idle=only_idle)
    unreached = {}
    if not dry_run:
        unreached = tell(
            live_sessions.store_listeners.rewritten if chunks_only else live_sessions.store_listeners.deleted,
            [size.id for size in sizes],
        )
        places = left_behind(db, outdated)
        warn_of(places)
        unreached |= dict.fromkeys(places, OUT_OF_DATE)
    abandoned = delete_abandoned(live_sessions, dry_run=dry_run)
    if not dry_run:
        try:
            # Naming sessions, even none, always gives space back. A rule that runs daily mostly has nothing to do.
            if sizes or abandoned or choice.ids is not None or disk_space.may_hold_remains(db):
                disk_space.reclaim(db)
        except StorageError as error:  # The caller must still learn what was removed.
            logger.warning("the space of what was pruned has not all been given back: %s", error)
    return Pruned(tuple(sizes), FrozenDict(skipped), abandoned, dry_run, FrozenDict(unreached))


def delete_abandoned(live_sessions: LiveSessions, *, dry_run: bool) -> int:
    """Delete the remains of imports that were killed, and return how many there were."""
    staged = unpublished_logs(live_sessions.db)
    return len(_delete(live_sessions, staged, {}, dry_run, lambda done, total: None, only_idle=False))


def _picked(db: Database, choice: Choice) -> list[LogRow]:
    ids, age, tags, _ = choice
    if age is not None and (not isinstance(age, timedelta) or age < timedelta(0)):
        raise InvalidInput(f"older_than must be a datetime.timedelta of 0 or more, not {age!r:.60}.")
    if ids is not None and (isinstance(ids, str) or not isinstance(ids, Iterable)):
        raise InvalidInput(f"ids must be a list of session ids, not {type(ids).__name__}.")
    latest = 2**62 if age is None else max(time.time_ns() // 1000 - age // timedelta(microseconds=1), -1)
    among = None if ids is None else {row.log for id in ids for row in _named(db, id)}
    return matching_sessions(db, tags, latest, among)


def _named(db: Database, id: str) -> list[LogRow]:
    """Return a session's row, or else the rows of the sub-agents that its deletion left behind."""
    try:
        return [logs.find(db, id)]
    except SessionNotFound:
        if rows := _left_behind(db.query, id):
            return rows
        raise


def _holds_shared_state(row: LogRow) -> bool:
    """Return whether a log holds an ADK app's or user's state, which is in use however long ago it last changed."""
    if not re.fullmatch(r"adk(-[0-9a-f]+)?(:[^:]*){1,2}", id_of(row)):
        return False
    try:
        return logs.unpack_header(row.header).labels.get("framework") == "google-adk"
    except CorruptLog:
        return False


def _has_its_parent(db: Database, row: LogRow) -> bool:
    """Return whether a session is the sub-agent of a session in this store."""
    with suppress(CorruptLog, SessionNotFound):
        header = logs.unpack_header(row.header)
        if header.parent_call is not None and header.parent_session is not None:
            return sub_agents.is_sub_agent_of(row, logs.find(db, header.parent_session))
    return False


def _delete(
    live_sessions: LiveSessions,
    rows: list[LogRow],
    skipped: dict[str, str],
    dry_run: bool,
    progress: Progress,
    *,
    only_idle: bool,
) -> list[SessionSize]:
    """Delete `rows` with their sub-agents, and return the sizes of those that went. The rest go in `skipped`."""
    db = live_sessions.db
    sizes: dict[int, SessionSize] = {}
    # Forks go before their parents, which then have no prefix to keep.
    for stop in range(len(rows), 0, -PER_WRITE):
        batch = rows[max(stop - PER_WRITE, 0) : stop]
        with db.reading() as tx:
            groups = [[row, *sub_agents.descendants(query_in(tx), row)] for row in batch if row.log not in sizes]
        going: list[list[LogRow]] = []
        with ExitStack() as held:
            reasons = hold(live_sessions, held, list({row.log: row for group in groups for row in group}.values()))
            for parent, *children in groups:
                in_use = next((_has_open(child) for child in children if child.log in reasons), None)
                if why := reasons.get(parent.log) or in_use or (only_idle and _why_not_idle(db, parent)):
                    skipped[id_of(parent)] = why
                else:
                    going.append([parent, *children])
            measured = {row.log: disk_space.size_of_log(db, row.log) for group in going for row in group}
            changed = set() if dry_run else delete_unchanged(db, going)
        for group in going:
            if changed.isdisjoint(row.log for row in group):
                sizes |= {row.log: SessionSize(id_of(row), row.touched // 1000, measured[row.log]) for row in group}
            else:
                skipped[id_of(group[0])] = "was used while it was being pruned"
        progress(len(rows) - stop + len(batch), len(rows))
    return [sizes[log] for log in sorted(sizes)]


def delete_unchanged(db: Database, groups: list[list[LogRow]]) -> set[int]:
    """Delete each group of logs in which all are still as they were read. Return the numbers of those that changed."""
    seen = {row.log: (row.epoch, row.count, row.mail) for group in groups for row in group}
    usage_tables.set_up(db)
    with db.writing() as tx:
        usage_tables.lock(tx)
        # Rows are locked oldest first, as by any other writer.
        locked = {log: row for log in sorted(seen) if (row := logs.lock(db, tx, log)) is not None}
        changed = {log for log, row in locked.items() if (row.epoch, row.count, row.mail) != seen[log]}
        going = {row.log for group in groups if changed.isdisjoint(each.log for each in group) for row in group}
        _delete_locked(db, tx, [row for log, row in locked.items() if log in going])
    return changed


def _delete_locked(db: Database, tx: Transaction, rows: list[LogRow]) -> None:
    """Delete logs that are given oldest first, and keep what they spent in the totals. Forks go first."""
    with keeping_usage(db, tx, rows[::-1]):
        for row in reversed(rows):
            deletion.delete(db, tx, row.log)


def _why_not_idle(db: Database, row: LogRow) -> str | None:
    """Return what work a session has waiting, or None if it has none."""
    if row.mail:
        if submissions.has_unfinished(db, row.log):
            return "has submitted work that is not finished"
        with db.reading() as tx:
            if not all(inbox.is_tied(body) or inbox.is_title(body) for _, body in inbox.waiting(tx, row.log, 0)):
                return "has inbox entries that it has not read"
    try:
        paused = None if row.state == logs.UNFINISHED else why_paused(StoredLog(db, row))
        return paused or _NOT_IDLE.get(row.state)
    except (CorruptLog, SessionNotFound):  # No run can be resumed from such a log.
        return None


def _prune_chunks(
    live_sessions: LiveSessions, rows: list[LogRow], skipped: dict[str, str], dry_run: bool, progress: Progress
) -> list[SessionSize]:
    """Prune the chunks of `rows`, and return the bytes saved for each session.

    Any that is left out goes in `skipped`.
    """
    db = live_sessions.db
    sizes: list[SessionSize] = []
    picked = {row.log for row in rows}
    saved: dict[int, int] = {}

    def plan(family: list[LogRow]) -> dict[int, Change]:
        free = [row for row in family if row.log in picked]
        if not free:
            return {}
        with ExitStack() as held:
            reasons = hold(live_sessions, held, free)
        skipped.update({id_of(row): reasons[row.log] for row in free if row.log in reasons})
        changes = {}
        for row, start in chunk_pruning.unshared_from(family, {row.log for row in free} - reasons.keys()):
            try:
                segments, saved[row.log] = chunk_pruning.thinned(db, row, start)
            except CorruptLog:
                skipped[id_of(row)] = "is damaged"
                continue
            if segments:
                changes[row.log] = Change(max(segments[0].start, start), segments, same_words=True)
        event_rewrites.spread(family, changes)
        return changes

    roots = event_rewrites.roots_of(db, rows)
    for done, root in enumerate(roots, 1):
        changed, blocked = rewrite(live_sessions, root, plan, dry_run=dry_run)
        skipped |= blocked
        sizes += [SessionSize(id_of(row), row.touched // 1000, saved.get(row.log, 0)) for row in changed if row.name]
        progress(done, len(roots))
    return sizes
