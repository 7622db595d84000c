"""Checking a store. It only reads, so writers can keep running."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import attrgetter

import msgspec

from ...log.errors import CorruptLog, InvalidInput, SessionNotFound, StorageError
from ...log.header import new_header
from ...sessions.ownership.live_sessions import LiveSessions
from ...storage import logs
from ...storage.database import Database
from ...storage.integrity import LogSnapshot, snapshot_of_log
from ...storage.logs import LogRow
from ...storage.store_scans import Progress, count_events_in_use, id_of, logs_in_use
from ...storage.stored_log import StoredLog
from .event_checks import Common, EventCheck
from .findings import Finding, Verified
from .row_checks import check_rows, check_store

_ATTEMPTS = 5


def verify(live_sessions: LiveSessions, ids: Iterable[str] | None, *, progress: Progress | None) -> Verified:
    """Do the work of `turnlog.operations.verify`."""
    if isinstance(ids, str):
        raise InvalidInput(f"ids must be a list of ids, such as [{ids!r}].")
    db, run = live_sessions.settle(), _Run(live_sessions, progress)
    if ids is not None:
        wanted = [logs.find(db, id) for id in ids]
        rows = _with_ancestors(db, wanted)
        run.shared = {row.base: row.base_count for row in sorted(rows, key=attrgetter("base_count"))}
        for row in wanted:
            run.shared.pop(row.log, None)
        run.total = sum(row.count - row.base_count for row in rows)
        run.check(rows)
    else:
        run.findings += check_store(db)
        try:
            run.total = count_events_in_use(db)
            run.check(logs_in_use(db))
        except CorruptLog as error:
            run.findings.append(Finding("damage", "database", str(error)))
    ok = all(finding.severity == "note" for finding in run.findings)
    return Verified(ok, run.sessions, run.events, tuple(run.findings), tuple(sorted(run.common.unchecked)))


def _with_ancestors(db: Database, wanted: list[LogRow]) -> list[LogRow]:
    """Return the `wanted` logs and all that they inherit from, oldest first."""
    found: dict[int, LogRow] = {}
    row: LogRow | None
    for row in wanted:
        while row is not None and row.log not in found:
            found[row.log] = row
            row = None if row.base is None else logs.get(db, row.base)
    return sorted(found.values())


class _Run:
    """One run of `verify`. Logs are checked oldest first, so that a fork comes after the log that it points at."""

    def __init__(self, live_sessions: LiveSessions, progress: Progress | None) -> None:
        self._db, self._progress = live_sessions.db, progress
        self.common = Common(live_sessions.registry.table.projections)
        self.sessions = self.events = self.total = 0
        self.findings: list[Finding] = []
        self.shared: dict[int | None, int] = {}
        """For each log that is checked only for the sake of its forks, how many of its events they have."""
        self._losses: dict[int, list[Finding]] = {}
        """For each log that has any, the damage that a fork of it would inherit."""

    def check(self, rows: Iterable[LogRow]) -> None:
        for row in rows:
            findings = self._check_until_stable(row)
            if losses := [finding for finding in findings if finding.severity == "damage" and finding.seqs]:
                self._losses[row.log] = losses
            if (shared := self.shared.get(row.log)) is not None:
                findings = [f for f in findings if f.severity == "derived" and f.seqs and f.seqs[0] < shared]
            elif row.name is not None:
                self.sessions += 1
            self.findings += [msgspec.structs.replace(finding, session=id_of(row)) for finding in findings]

    def _check_until_stable(self, row: LogRow) -> list[Finding]:
        """Check one log and return the findings.

        A deletion or a rewrite during the check looks like damage, so in that case the check is made again.
        """
        events = self.events
        for _ in range(_ATTEMPTS):
            self.events = events
            findings: list[Finding] = []
            try:
                if (rows := snapshot_of_log(self._db, row.log)) is None:
                    return []
                row = rows.row
                with suppress(SessionNotFound):
                    findings += self._check(rows)
            except CorruptLog as error:
                findings.append(Finding("damage", "events", str(error)))
            except (TypeError, ValueError, LookupError) as error:  # The columns of its rows have no checksum.
                findings.append(Finding("damage", "database", f"its rows make no sense ({error!r})"))
            now = logs.get(self._db, row.log) if findings else row
            if now is not None and (now.name, now.rewrites) == (row.name, row.rewrites) and not _shrank(row, now):
                return findings
            self.common.blob_faults.clear()
        raise StorageError(f"session {id_of(row)!r} kept being rewritten while it was checked. Try again.")

    def _check(self, rows: LogSnapshot) -> Iterator[Finding]:
        row = rows.row
        inherited = list(self._inherited(row))
        try:
            header = logs.unpack_header(row.header)
        except CorruptLog:
            header = new_header("unknown", created_at=0)
            found = [Finding("damage", "header", "its header fails its checksum")]
        else:
            found = list(check_rows(rows, header))
        yield from inherited + found
        sound = not any(finding.check in ("header", "fork", "events") for finding in inherited + found)
        check = EventCheck(StoredLog(self._db, row, header), rows, self.common)
        yield from check.run(self._advance, sound_base=sound)

    def _inherited(self, row: LogRow) -> Iterator[Finding]:
        """Yield the damage in the events that a fork inherits."""
        for loss in self._losses.get(row.base or 0, ()):
            if loss.seqs and loss.seqs[0] < row.base_count:
                yield msgspec.structs.replace(loss, seqs=(loss.seqs[0], min(loss.seqs[1], row.base_count - 1)))

    def _advance(self, events: int) -> None:
        self.events += events
        if self._progress is not None:
            self._progress(self.events, max(self.events, self.total))


def _shrank(before: LogRow, now: LogRow) -> bool:
    """Return whether a deleted parent has been cut shorter, as happens when one of its forks is deleted."""
    return now.name is None and now.count != before.count
