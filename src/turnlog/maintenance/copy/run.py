"""Copying a store, from one snapshot of it.

The destination's `copies` table says which of its logs came from which log of which source, and how they stood. So
a second run moves only the difference, and touches nothing that it did not put there.

Each log changes in one transaction. A log that the source has rewritten is copied afresh, and the new copy takes
over the name. The copies of its forks still point at the old copy, so they are copied afresh too.
"""

import hashlib
import os
from contextlib import suppress

import msgspec

from ...log.errors import CorruptLog, InvalidInput, SessionBusy, SessionExists
from ...log.header import SessionHeader
from ...log.values import FrozenDict
from ...sessions.ownership.live_sessions import LiveSessions
from ...storage import blobs, logs, usage_tables, work_queue
from ...storage.copy_ledger import NOBODY, Copy, Ledger
from ...storage.copy_transfer import Source, Transfer, Unsound, undone_on
from ...storage.database import Database, Transaction
from ...storage.encryption.values import decrypt
from ...storage.logs import LogRow
from ...storage.store_scans import Progress, id_of
from ...storage.upgrade import is_upgraded, upgrade
from ..usage.counting import catch_up
from ..usage.kept import copy_kept_calls

_BATCH_LOGS = 50
"""Each log of a batch is a subtransaction, and PostgreSQL tracks only 64 of those cheaply."""
_BATCH_SIZE = 8 * 1024 * 1024


class Copied(msgspec.Struct, frozen=True):
    """What `copy` did. `copied` and `unchanged` count sessions.

    `kept` and `deleted` name earlier copies of sessions that the source no longer has. `failed` gives the reason
    for each session that was left as it was in the destination. `held` counts the destination's unfinished prompts
    that no worker will run until they are released.
    """

    copied: int
    unchanged: int
    kept: tuple[str, ...]
    deleted: tuple[str, ...]
    failed: FrozenDict[str, str]
    held: int = 0


def copy(source: LiveSessions, dest: LiveSessions, *, mirror: bool, progress: Progress | None) -> Copied:
    """Do the work of `turnlog.operations.copy`."""
    if source is dest or _location(source.db) == _location(dest.db) != ":memory:":
        raise InvalidInput(f"{dest.db.name} cannot be copied onto itself. Name another store.")
    with source.settle().reading() as snapshot:
        reader = Source(snapshot, source.db.name)
        reader.is_upgraded = is_upgraded(source.db, reader.query)
        if reader.is_upgraded:
            upgrade(dest.db)
        origin = hashlib.sha256(os.fsencode(_location(source.db))).hexdigest()
        run = _Run(reader, dest.db, origin, mirror)
        run.start()
        total = reader.count_logs()
        while run.batch():
            if progress is not None:
                progress(run.done, total)
        if usage_tables.is_set_up(dest.db):
            catch_up(dest.db)  # Retired copies give up their calls, so that the source's kept ones can take over.
        copy_kept_calls(source.db, snapshot, dest.db)
    run.ledger.sweep(dest.db)
    held = work_queue.count_held(dest.db) if reader.is_upgraded else 0
    return Copied(run.copied, run.unchanged, tuple(run.kept), tuple(run.deleted), FrozenDict(run.failed), held)


def _location(db: Database) -> str:
    return getattr(db, "path", db.name)


class _Refused(Exception):
    """One session cannot be copied. The message is the reason that `Copied.failed` gives."""


_ONE_LOG_FAILED = (CorruptLog, SessionBusy, _Refused)


class _Run:
    """One run of `copy`. Logs are copied oldest first, so that a fork comes after the log that it points at."""

    def __init__(self, source: Source, db: Database, origin: str, mirror: bool) -> None:
        self._source, self._db, self._mirror = source, db, mirror
        self.ledger = Ledger(db, origin)
        self.copied = self.unchanged = self.done = self._last = self._size = 0
        self.kept: list[str] = []
        self.deleted: list[str] = []
        self.failed: dict[str, str] = {}
        self._bases: dict[int, int] = {}
        """The copy of each source log that has forks."""

    def start(self) -> None:
        """Deal with the copies of sessions that the source no longer has.

        This comes first, as their ids may be reused.
        """
        self.ledger.set_up(self._db)
        for log, name, source, born in self.ledger.sessions(self._db):
            header = self._source.header_if_named(source, name)
            with suppress(CorruptLog):  # Damage in the source is no reason to delete its backup.
                if header is not None and logs.unpack_header(header).created_at == born:
                    continue
                id = name.decode(errors="replace")
                if not self._mirror:
                    self.kept.append(id)
                    continue
                try:
                    with self._db.writing() as tx:
                        if (row := logs.lock(self._db, tx, log)) is not None:
                            self.ledger.retire(self._db, tx, row)
                    self.deleted.append(id)
                except SessionBusy as error:
                    self.failed[id] = str(error)

    def batch(self) -> bool:
        """Copy the next few logs in one transaction. Return False if there were none left."""
        found = self._source.logs_after(self._last, _BATCH_LOGS)
        if found:
            self._size = 0
            with self._db.writing() as tx:
                blobs.protect(tx)
                for row, needed in found:
                    self._place(tx, row, needed)
                    self._last, self.done = row.log, self.done + 1
                    if self._size >= _BATCH_SIZE:
                        break
        return bool(found)

    def _place(self, tx: Transaction, row: LogRow, needed: int) -> None:
        """Copy one log.

        If it is deleted or cannot be copied, copy what can be of the `needed` events that its forks use.
        """
        log = None
        if row.name is not None:
            try:
                with undone_on(tx, *_ONE_LOG_FAILED):
                    log = self._session(tx, row)
            except CorruptLog as error:
                self.failed[id_of(row)] = f"session {id_of(row)!r} is damaged: {error}. See `turnlog verify`."
            except (_Refused, SessionBusy) as error:
                self.failed[id_of(row)] = str(error)
        while log is None and needed:
            try:
                with undone_on(tx, *_ONE_LOG_FAILED):
                    log = self._prefix(tx, row, needed)
            except Unsound as damage:
                needed = self._source.last_fork_point(row.log, damage.start)
            except (CorruptLog, _Refused):  # Each fork reports that for itself.
                break
        if log is not None and needed:
            self._bases[row.log] = log

    def _session(self, tx: Transaction, row: LogRow) -> int:
        """Create a session's copy or bring it up to date, and return the copy's log number."""
        header, base = logs.unpack_header(row.header), self._base(tx, row)
        old = next((each for each in self.ledger.copies(self._db, tx, row, header) if each.row.name is not None), None)
        if old is not None:
            same_start = old.follows(row, base) and decrypt(old.row.header) == row.header
            if same_start and old.is_as_of(row) and not (self._mirror and old.was_changed):
                self.unchanged += 1
                return old.row.log
            if same_start and not old.was_changed and self._is_prefix(tx, old, row):
                logs.check_free(self._db, tx, old.row, header.id, NOBODY)
                return self._fill(tx, row, old.row.log, header)
            if not self._mirror and (old.was_changed or same_start):
                raise _Refused(
                    f"session {header.id!r} has changes in the destination that the source lacks. "
                    "Delete it there, or pass --mirror to overwrite it."
                )
            self.ledger.retire(self._db, tx, old.row)
        try:
            new = logs.insert(tx, row._replace(base=base, owner=None, rewrites=0, head=None), header)
        except SessionExists:
            way_out = "Pass --mirror to replace it" if header.id in self.kept else "Delete it there"
            raise _Refused(
                f"the destination has another session {header.id!r}. {way_out}, or copy elsewhere."
            ) from None
        return self._fill(tx, row, new.log, header)

    def _fill(self, tx: Transaction, row: LogRow, log: int, header: SessionHeader) -> int:
        """Make the destination's `log` equal to the source's `row`, record that, and return `log`."""
        transfer = Transfer(self._source, row.log, tx, log)
        transfer.session(row)
        self.ledger.record(tx, log, row, header)
        self.copied, self._size = self.copied + 1, self._size + transfer.size
        return log

    def _prefix(self, tx: Transaction, row: LogRow, needed: int) -> int:
        """Return a log of the destination that holds the first `needed` events of `row`.

        Make a nameless one if none does.
        """
        header, base = logs.unpack_header(row.header), self._base(tx, row)
        for old in self.ledger.copies(self._db, tx, row, header):
            whole = not old.row.rewrites and min(old.count, old.row.count) >= needed
            if (
                old.follows(row, base)
                and whole
                and Transfer(self._source, row.log, tx, old.row.log).same_event(needed - 1)
            ):
                return old.row.log
        row = row._replace(name=None, base=base, count=needed, state=logs.IDLE, owner=None, head=None)
        log = logs.insert(tx, row._replace(rewrites=0), header).log
        transfer = Transfer(self._source, row.log, tx, log)
        transfer.events(row.base_count, needed)
        self.ledger.record(tx, log, row, header)
        self.ledger.mark(tx, log)
        self._size += transfer.size
        return log

    def _base(self, tx: Transaction, row: LogRow) -> int | None:
        """Lock the copy of the log that `row` was forked from, and return its number.

        Return None if `row` is no fork.
        """
        if row.base is None:
            return None
        base = logs.lock(self._db, tx, self._bases.get(row.base, 0))
        if base is None or base.count < row.base_count:
            raise _Refused(
                f"the events that session {id_of(row)!r} inherits could not be copied. See `turnlog verify`."
            )
        return base.log

    def _is_prefix(self, tx: Transaction, old: Copy, row: LogRow) -> bool:
        """Return whether the source still begins with the events of the copy.

        A source that was restored from an older backup may have gone another way since.
        """
        transfer = Transfer(self._source, row.log, tx, old.row.log)
        return old.count <= row.count and (old.count == row.base_count or transfer.same_event(old.count - 1))
