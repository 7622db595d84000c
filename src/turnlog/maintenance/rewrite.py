"""Carrying out a rewrite of stored events, and then recomputing what was derived from the old ones."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ..log.errors import CorruptLog, SessionBusy, SessionNotFound, StoreBusy
from ..projections.cells import Cells
from ..projections.registry import rows_of
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.read.prefix import Prefix
from ..sessions.write.checkpointer import stored_rows
from ..storage import checkpoints, event_rewrites, logs, marks
from ..storage.database import Database, Transaction
from ..storage.event_rewrites import Change
from ..storage.logs import Head, LogRow, Tail
from ..storage.owner_tokens import describe_owner
from ..storage.store_scans import id_of
from ..storage.stored_log import StoredLog

_ATTEMPTS = 4


class Outcome(NamedTuple):
    """The result of a rewrite. One of the two fields is empty, because a family is rewritten whole or not at all."""

    changed: list[LogRow]
    blocked: dict[str, str]
    """The reason that each session was not rewritten, by its id."""


def rewrite(
    live_sessions: LiveSessions, root: int, plan: Callable[[list[LogRow]], dict[int, Change]], *, dry_run: bool
) -> Outcome:
    """Rewrite the family of the log `root`: that log and every fork that descends from it.

    `plan` returns the changes for the family, by log. It is called again if the family is written to meanwhile.
    """
    db, epoch = live_sessions.db, logs.new_epoch()
    for _ in range(_ATTEMPTS):
        family = event_rewrites.family_of(db, root)
        changes = plan(family)
        affected = [row for row in family if row.log in changes]
        if not affected:
            return Outcome([], {})
        with ExitStack() as held:
            if reasons := hold(live_sessions, held, affected):
                shared = "shares events with a session that is in use"
                return Outcome([], {id_of(row): reasons.get(row.log, shared) for row in affected})
            if dry_run:
                return Outcome(affected, {})
            with db.writing() as tx:
                rows = event_rewrites.lock(db, tx, family, changes)
                dropped = [event_rewrites.apply(db, tx, row, changes[row.log], epoch) for row in rows or ()]
            if rows is not None:
                forks = event_rewrites.forks_by_base(family)
                for row, counts in zip(rows, dropped, strict=True):
                    # Without a mark where each fork begins, every fork of a chain would fold all of its ancestors.
                    starts = [fork.base_count for fork in forks[row.log] if fork.log in changes]
                    # If this fails, readers and the next owner fold for themselves.
                    with suppress(CorruptLog, SessionNotFound, StoreBusy):
                        _refold(live_sessions, row, epoch, sorted({*counts, *starts}))
                return Outcome(rows, {})
    return Outcome([], {id_of(row): "kept changing while it was being read" for row in affected})


def hold(live_sessions: LiveSessions, held: ExitStack, rows: list[LogRow]) -> dict[int, str]:
    """Return why each log that is in use cannot be changed, and reserve the others until `held` is closed.

    A reservation keeps out only this store's threads. Another process may still take a log, which changes its
    epoch.
    """
    db = live_sessions.db
    with db.reading() as tx:
        alive = {owner for owner in {row.owner for row in rows} if owner is not None and db.is_alive(tx, owner)}
    reasons = {}
    for row in rows:
        if row.owner in alive:
            reasons[row.log] = f"is open for writing in {describe_owner(row.owner)}"
        elif row.name is not None:
            try:
                held.enter_context(live_sessions.reserve(id_of(row), live_sessions.busy))
            except SessionBusy:
                reasons[row.log] = "is open for writing in this process"
    return reasons


def _refold(live_sessions: LiveSessions, old: LogRow, rewrites: int, mark_counts: list[int]) -> None:
    """Recompute the state marks, the head and the checkpoints of a rewritten log. Stop if it changes meanwhile."""
    db, table = live_sessions.db, live_sessions.registry.table
    row = logs.get(db, old.log)
    if row is None or row.rewrites != rewrites:
        return
    stored = StoredLog(db, row)
    for count in mark_counts:  # Each fold starts from the mark before.
        state = _state(live_sessions, Prefix(stored, count))
        with db.writing(repeatable=True) as tx:
            if not _is_unchanged(db, tx, row):
                return
            marks.save(tx, row.log, marks.state_mark(count, state))
    if row.name is not None:
        state, head = _state(live_sessions, Prefix(stored, row.count)), logs.unpack_head(old.head)
        packed = Head(state.open_state, Tail(row.count) if head is None else head.tail).pack()
        with db.writing(repeatable=True) as tx:
            if _is_unchanged(db, tx, row):
                logs.save_head(tx, row, packed)
                checkpoints.save(tx, row.log, checkpoints.Update(state.rows, table.summary_keys))


def _state(live_sessions: LiveSessions, prefix: Prefix) -> marks.State:
    """Fold the open state and every registered projection up to the end of `prefix`."""
    cells = Cells(prefix).current(live_sessions.registry.table.projections.values())
    return marks.State(prefix.open_state(), stored_rows(rows_of(cells)))


def _is_unchanged(db: Database, tx: Transaction, row: LogRow) -> bool:
    now = logs.lock(db, tx, row.log)
    return now is not None and (now.count, now.rewrites, now.name) == (row.count, row.rewrites, row.name)
