"""Erasure: removing every session that has some labels, whatever it is doing.

It works in rounds. Each round finds the sessions afresh, deletes those that run no turn, and cancels the work of the
others. It succeeds only once a round finds none, so work that is submitted meanwhile is erased too. Deleting a log
changes its epoch, so an owner that still has it open can never write to it again.

An encrypted store's index of labels is not trusted. Only a header says whose a session is, so all are read once.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial

from ..log.arguments import checked_seconds
from ..log.errors import CorruptLog, InvalidInput, OwnershipLost, StorageError, TurnlogError
from ..log.header import checked_labels
from ..log.values import FrozenDict
from ..maintenance.disk_usage import SessionSize
from ..maintenance.mirrors import OUT_OF_DATE, left_behind, tell
from ..maintenance.prune import NOT_CONFIRMED, PER_WRITE, Pruned, delete_abandoned, delete_unchanged
from ..runtime.sync_async import Pause, Steps, Wait
from ..sessions.ownership.live_sessions import LiveSessions
from ..storage import disk_space, event_rewrites, logs, mirrors, sub_agents, submissions
from ..storage.confirmation import unconfirmed
from ..storage.database import Transaction
from ..storage.encryption.database import is_encrypted
from ..storage.logs import LogRow
from ..storage.owner_tokens import describe_owner
from ..storage.segment_table import query_in
from ..storage.store_scans import all_sessions, id_of, matching_sessions
from .send import cancel_everything

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_GRACE = 1.0
"""The seconds that an owner with no turn has to close its session, before the session is deleted under it."""
_IF_THEIRS = "Delete it by its id, after salvaging it if it is another user's"


class ErasureIncomplete(TurnlogError):
    """Something of the sessions is left. In `report`, `skipped` and `unreached` say what, and `sessions` what went."""

    def __init__(self, message: str, report: Pruned) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


def erasing(live_sessions: LiveSessions, labels: Mapping[str, str], wait: float, *, dry_run: bool) -> Steps[Pruned]:
    """Erase the sessions that have all of `labels`, waiting up to `wait` seconds for their turns to stop."""
    if not (labels := checked_labels(labels)):
        raise InvalidInput("say whose sessions to erase, with labels such as {'user': '42'}. Nothing was removed.")
    erasure = _Erasure(live_sessions, labels, time.monotonic() + checked_seconds("wait", wait))
    if dry_run:
        plan: Pruned = yield Wait(erasure.plan)
        return plan
    pause = _FIRST_PAUSE
    report: Pruned | None = None
    while report is None:
        if (yield Wait(erasure.round)):
            yield Pause(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        else:
            report = yield Wait(erasure.finish)
    if left := report.skipped | report.unreached:
        name, why = next(iter(left.items()))
        more = f" The error's report lists {len(left) - 1} more." if len(left) > 1 else ""
        raise ErasureIncomplete(f"not everything was erased: {name!r} {why}. Then erase again.{more}", report)
    return report


class _Erasure:
    """This class holds what one erasure has done so far. A *group* is a session followed by its descendants."""

    def __init__(self, live_sessions: LiveSessions, labels: FrozenDict[str, str], deadline: float) -> None:
        self._live_sessions, self._db = live_sessions, live_sessions.db
        self._labels, self._deadline = labels, deadline
        self._erased: dict[int, SessionSize] = {}
        self._abandoned = 0
        self._reasons: dict[int, str] = {}
        """Why each log stayed in the last round."""
        self._doubtful: dict[str, str] = {}
        """Why each session stays that only the index says has the labels."""
        self._scanned: set[int] | None = None
        """The logs whose headers had the labels when an encrypted store was first looked at."""
        self._failed_listeners: dict[str, str] = {}
        self._open_since: dict[tuple[int, int], float] = {}
        """When each log and epoch was first seen to be open with no turn."""
        self._cancelled: dict[int, tuple[int, int, int | None]] = {}
        """The `epoch`, `mail` and turn of each log after its last cancel. Until they change, there is no new work."""
        self._outdated_before: Mapping[str, mirrors.MirrorState] | None = None

    def plan(self) -> Pruned:
        """Return what would be erased if every turn stopped, and change nothing."""
        groups = self._groups()
        rows = _rows_of(groups)
        shared = self._shared_with_others(rows)
        going = _rows_of([group for group in groups if shared.keys().isdisjoint(row.log for row in group)])
        skipped = {id_of(rows[log]): why for log, why in shared.items()} | self._doubtful
        return Pruned(tuple(map(self._size, going.values())), FrozenDict(skipped), 0, True)

    def round(self) -> bool:
        """Delete what can go now, and cancel the rest. Return whether another round could do more."""
        is_last = time.monotonic() >= self._deadline
        if self._outdated_before is None:
            self._outdated_before = mirrors.outdated(self._db)
        groups = self._groups()
        rows = _rows_of(groups)
        shared, in_use = self._shared_with_others(rows), self._in_use(rows, is_last=is_last)
        self._reasons = in_use | shared
        ready = [group for group in groups if self._reasons.keys().isdisjoint(row.log for row in group)]
        # A parent is cancelled first, or it would take its sub-agent's cancellation for a failure.
        for log in sorted(rows.keys() - _rows_of(ready).keys()):
            self._reasons.setdefault(log, "has a sub-agent that is left. Deal with that")
            self._cancel(rows[log])
        self._failed_listeners = tell(self._live_sessions.store_listeners.deleted, self._failed_listeners)
        # Forks go before their parents, which then have no prefix to keep.
        for stop in range(len(ready), 0, -PER_WRITE):
            self._delete(ready[max(stop - PER_WRITE, 0) : stop])
        return not is_last and bool(ready or in_use or self._failed_listeners)

    def finish(self) -> Pruned | None:
        """Clean the store's free space, and report what went and what is left.

        Return None if a session has arrived since the last round, and there is time for another.
        """
        self._abandoned += delete_abandoned(self._live_sessions, dry_run=False)
        unreached = self._failed_listeners.copy()
        try:
            disk_space.reclaim(self._db)
        except StorageError as error:
            unreached[self._db.name] = f"may still hold the erased bytes in its free space: {str(error).rstrip('.')}"
        # A mirror does not record its session's labels, so a second erasure can only report every deleted session's.
        states = mirrors.outdated(self._db)
        places = left_behind(self._db, self._outdated_before or {})
        unreached |= {place: OUT_OF_DATE for place in places if states.get(place) == "deleted"}
        rows = _rows_of(self._groups())
        if rows.keys() - self._reasons.keys() and time.monotonic() < self._deadline:
            return None
        still_used = "was created or written to during the erasure. Stop what does that"
        skipped = {id_of(row): self._reasons.get(log, still_used) for log, row in rows.items()} | self._doubtful
        erased = tuple([self._erased[log] for log in sorted(self._erased)])
        return Pruned(erased, FrozenDict(skipped), self._abandoned, False, FrozenDict(unreached))

    def _groups(self) -> list[list[LogRow]]:
        db, tags = self._live_sessions.settle(), logs.tags_of(None, None, self._labels)
        rows = matching_sessions(db, tags, 2**62, None)
        doubtful = unconfirmed(db, rows, tags)
        self._doubtful = {id_of(row): f"{NOT_CONFIRMED}. {_IF_THEIRS}" for row in rows if row.log in doubtful}
        rows = [row for row in rows if row.log not in doubtful] + self._missed_by_index(rows)
        with db.reading() as tx:
            return [[row, *sub_agents.descendants(query_in(tx), row, self._goes_with)] for row in rows]

    def _missed_by_index(self, found: list[LogRow]) -> list[LogRow]:
        """Return the sessions of an encrypted store that have the labels, and that the index has not `found`."""
        if not is_encrypted(self._db):
            return []
        if self._scanned is None:
            self._scanned = {row.log for row in all_sessions(self._db) if self._has_labels(row)}
        rows = matching_sessions(self._db, [], 2**62, self._scanned.difference(row.log for row in found))
        return [row for row in rows if self._has_labels(row)]

    def _goes_with(self, child: LogRow, parent: LogRow) -> bool:
        """Return whether a child is erased with its parent, as one made by turnlog 0.1 is, though it has no labels."""
        with suppress(CorruptLog):
            header, parents = logs.unpack_header(child.header), logs.unpack_header(parent.header)
            is_anothers = any(header.labels.get(name, value) != value for name, value in self._labels.items())
            # An older child is that of an earlier session with the parent's id.
            if not (header.is_root or is_anothers or header.created_at < parents.created_at):
                return True
        return sub_agents.is_sub_agent_of(child, parent)

    def _shared_with_others(self, rows: dict[int, LogRow]) -> dict[int, str]:
        """Return why each log stays whose events a fork with other labels would keep.

        If it were deleted, nothing would lead a second erasure to that fork, and it would report success.
        """
        reasons: dict[int, str] = {}
        unshared: set[int] = set()
        for log in rows:
            family = [] if log in unshared else event_rewrites.family_of(self._db, log)
            others = (row for row in family if row.name is not None and row.log not in rows)
            if (fork := next((row for row in others if not self._has_labels(row)), None)) is None:
                unshared.update(row.log for row in family)
            else:
                reasons[log] = (
                    f"has a fork with other labels, {id_of(fork)!r}, that holds its events. Delete that fork or, to "
                    "let it keep them, this session"
                )
        return reasons

    def _has_labels(self, row: LogRow) -> bool:
        try:
            return self._labels.items() <= logs.unpack_header(row.header).labels.items()
        except CorruptLog:
            return False

    def _in_use(self, rows: dict[int, LogRow], *, is_last: bool) -> dict[int, str]:
        """Return why each log stays that is running a turn, or whose owner is still being given time to close it."""
        reasons, now = {}, time.monotonic()
        with self._db.reading() as tx:
            is_alive = cache(partial(self._db.is_alive, tx))
            for log, row in rows.items():
                if row.owner is None or not is_alive(row.owner):
                    continue
                if self._is_running(tx, row):
                    reasons[log] = f"still runs its cancelled turn in {describe_owner(row.owner)}. Wait, or end that"
                elif not is_last and now - self._open_since.setdefault((log, row.epoch), now) < _GRACE:
                    reasons[log] = f"is open for writing in {describe_owner(row.owner)}. Close it"
        return reasons

    def _is_running(self, tx: Transaction, row: LogRow) -> bool:
        """Return whether an owned log is in a turn, or has a prompt that a worker has taken."""
        current = submissions.current(tx, row.log) if submissions.may_have_any(self._db, tx, row) else None
        return row.state == logs.UNFINISHED or (current is not None and current.worker is not None)

    def _cancel(self, seen: LogRow) -> None:
        """Cancel a log's work, unless that has been done and it has had no new work or turn since."""
        head = logs.unpack_head(seen.head)
        turn = None if head is None else head.open_state.turn
        if self._cancelled.get(seen.log) == (seen.epoch, seen.mail, turn):
            return
        with self._db.writing() as tx:
            if (row := logs.lock(self._db, tx, seen.log)) is not None and row.name is not None:
                cancel_everything(self._db, tx, row)
                after = logs.lock(self._db, tx, seen.log) or row
                self._cancelled[seen.log] = (after.epoch, after.mail, turn)

    def _delete(self, groups: list[list[LogRow]]) -> None:
        """Delete the groups that have not changed since they were read, and tell the plugins."""
        sizes = {log: self._size(row) for log, row in _rows_of(groups).items() if log not in self._erased}
        changed = delete_unchanged(self._db, groups)
        gone = _rows_of([group for group in groups if changed.isdisjoint(row.log for row in group)])
        erased = {log: size for log, size in sizes.items() if log in gone}
        self._erased |= erased
        for recorder in list(self._live_sessions.recorders.values()):
            if recorder.buffer.stored.row.log in erased:
                reason = OwnershipLost(f"session {recorder.id!r} was erased while it was open.")
                recorder.committer.lose(recorder.buffer, reason)
                with suppress(OwnershipLost):
                    recorder.release()
        self._failed_listeners |= tell(self._live_sessions.store_listeners.deleted, [s.id for s in erased.values()])

    def _size(self, row: LogRow) -> SessionSize:
        return SessionSize(id_of(row), row.touched // 1000, disk_space.size_of_log(self._db, row.log))


def _rows_of(groups: list[list[LogRow]]) -> dict[int, LogRow]:
    """Return the rows of all the groups by their numbers, oldest first."""
    return {row.log: row for row in sorted((row for group in groups for row in group), key=lambda row: row.log)}
