"""Making a new log: empty, from a seed, or as a fork. It appears whole or not at all.

A large seed is *staged*: stored piece by piece under no name, so that memory stays flat and other
writers get their turn. It is given its name in its last transaction.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...log.admission import Draft, admit_seed
from ...log.chunks import Item, Run, pack_into
from ...log.errors import BlobNotFound, InvalidEvent, StorageError
from ...log.event_types import CHUNK, EDIT_TYPES, HISTORY_TYPES
from ...log.events import Event
from ...log.header import SessionHeader
from ...log.history_shape import HistoryShape
from ...log.repair import Recovery, repair
from ...log.values import freeze
from ...projections.registry import rows_of
from ...storage import commits, deletion, logs
from ...storage.blobs import BlobUse, first_missing
from ...storage.commits import Commit, Receipt
from ...storage.database import Database, Transaction
from ...storage.logs import LogRow
from ...storage.marks import State, history_mark, state_mark
from ...storage.openings import Creation
from ...storage.stored_log import StoredLog
from ..read.events import Events, blob_of
from ..read.prefix import Prefix
from .buffer import WriteBuffer
from .checkpointer import stored_rows
from .forked_calls import drop_approvals
from .policy import SEAL_SIZE, touch

Seed: TypeAlias = Iterable[Event[Any] | Mapping[str, Any]]
Checked: TypeAlias = tuple[Draft, int, list[int] | None]
"""An event that fits its log, with its time, and the index of the live history if one is due after it."""

_PIECE = 8 * 1024 * 1024
"""How much of a seed is held in memory before it is staged."""
_MOST_AT_ONCE = 512


def append_repair(buffer: WriteBuffer, reason: str) -> Recovery | None:
    """Append the events that close whatever the log has open. Return what was repaired, or None."""
    recovery = repair(buffer.open_state.copy(), buffer.count, buffer.read, reason)
    for event in recovery.events if recovery else ():
        buffer.add(Draft(event.type, event.data, 0, {}), event.time)
    return recovery


def checked(seed: Seed, start: int, shape: HistoryShape) -> Iterator[Checked]:
    """Validate a seed whose seqs begin at `start`. `shape` must have followed the events before that."""
    for seq, given in enumerate(seed, start):
        draft, at = admit_seed(given, seq)
        if draft.blobs and isinstance(seed, Events):
            _bring_blobs(draft, seed)
        if draft.type in HISTORY_TYPES:
            try:
                delta = shape.add(Event(draft.type, seq, at, draft.data))
            except InvalidEvent as error:
                raise InvalidEvent(f"seed event {seq}: {error}") from None
            if draft.type in EDIT_TYPES and not isinstance(given, Event):  # An event of another log is copied exactly.
                draft = draft.measured(delta)
        yield draft, at, shape.history.take_index() if draft.type in EDIT_TYPES else None


@dataclass
class NewLog:
    """A log on its way into the store.

    Call `feed`, then `finish`, then `save` inside a transaction, and `saved` once that has committed.
    """

    db: Database
    buffer: WriteBuffer
    parent: Prefix | None
    last_time: int = 0
    size: int = 0
    _commits: list[Commit] = field(default_factory=list)
    _staged: bool = False

    @classmethod
    def begin(
        cls,
        db: Database,
        header: SessionHeader,
        open_buffer: Callable[[StoredLog], WriteBuffer],
        parent: Prefix | None = None,
    ) -> "NewLog":
        """Start a log in memory. With `parent`, it starts as a pointer to that prefix."""
        count = 0 if parent is None else parent.count
        base = None
        if parent is not None and count:
            base = next(row.log for row, _ in parent.stored.lineage(count) if row.base_count < count)
        name, packed = logs.name_of(header.id), logs.pack_header(header)
        now, epoch = touch(), logs.new_epoch()
        row = LogRow(0, name, base, count, count, now, logs.IDLE, db.owner(), epoch, 0, 0, packed, None)
        stored = StoredLog(db, row, header)
        stored.parent = None if parent is None else parent.stored
        buffer = open_buffer(stored)
        buffer.scheduled = True  # This keeps the background thread away until the log has been saved.
        if stored.went_far_back:  # Without a mark here, each fork of a chain would fold all of its ancestors.
            with buffer.lock:
                rows = stored_rows(rows_of(buffer.cells.current(buffer.cells.driven())))
            buffer.add_mark(state_mark(count, State(buffer.open_state, rows)))
        return cls(db, buffer, parent)

    @classmethod
    def continuing(cls, db: Database, buffer: WriteBuffer) -> "NewLog":
        """Continue the stored log that `buffer` owns. Call `feed`, then `finish`, then `stage`."""
        buffer.scheduled = True
        return cls(db, buffer, None, _staged=True)

    def feed(self, seed: Seed) -> None:
        """Validate and add events. If this raises, call `discard`."""
        shape = HistoryShape()
        if self.parent is not None and self.buffer.count:
            shape.follow(self.parent.read(0, self.buffer.count, HistoryShape.EVENTS))
        self.feed_checked(checked(seed, self.buffer.count, shape))
        drop_approvals(self.buffer, self.last_time)

    def feed_checked(self, events: Iterable[Checked | Run]) -> None:
        """Add events that are already validated. Their data need not be frozen, if nobody else holds it."""
        buffer, events = self.buffer, iter(events)
        while self._take(events):
            if buffer.buffered >= self._full_size():
                self._cut()
                if self.size >= _PIECE:
                    self.stage()

    def finish(self, *, release: bool, touched: int | None = None) -> None:
        """Prepare the last commit. With `release`, it leaves the log without an owner.

        `touched` is the session's time in the list, in epoch milliseconds, if that is not now.
        """
        self.buffer.request(checkpoint=True, close=release)
        self._cut()
        if touched is not None:
            self._commits[-1].columns["touched"] = touched * 1000
            self.buffer.maker.touched = touched * 1000

    def stage(self) -> None:
        """Store the commits that are ready, in a transaction of their own. A new log still has no name."""
        with self.db.writing() as tx:
            row = self._write(tx, named=False)
        self.buffer.stored.row, self.buffer.stored.parent, self._staged = row, None, True
        self._commits, self.size = [], 0

    def as_creation(self) -> Creation | None:
        """Return the finished log in a form that can share a transaction, in place of `save`, if it has one."""
        header = self.buffer.header
        if self.buffer.count or self.parent is not None or header.parent_call is not None:
            return None
        (commit,) = self._commits
        row = self.buffer.stored.row._replace(touched=self.buffer.maker.touched, head=commit.head)
        return Creation(row, header, commit.checkpoint)

    def save(self, tx: Transaction) -> LogRow:
        """Store the rest of the log, give it its name, and return its row.

        Raises `SessionExists` if the id is taken, and `SessionNotFound` if a fork's parent has gone.
        """
        row = self._write(tx, named=True)
        if self._staged:
            logs.publish(tx, row.log, self.buffer.header.id)
        return row

    def saved(self, row: LogRow) -> None:
        """Make the buffer ready for live use, now that the transaction of `save` has committed."""
        self.buffer.stored.row, self.buffer.stored.parent = row, None
        self.buffer.scheduled = False

    def discard(self) -> None:
        """Remove what was staged. If even that fails, `prune` finds it."""
        if self._staged:
            with suppress(StorageError), self.db.writing() as tx:
                deletion.delete(self.db, tx, self.buffer.stored.row.log)

    def _full_size(self) -> int:
        return SEAL_SIZE if self.buffer.open_state.stream_start is None else 4 * SEAL_SIZE

    def _take(self, events: Iterator[Checked | Run]) -> bool:
        """Add the next events, up to about the end of a segment. Return False if there were none."""
        buffer = self.buffer
        # Freezing the data is needed only if a user's projection will see it.
        exposed = not all(projection.trusted for projection in buffer.cells.driven())
        seq, size, room = buffer.count, 0, SEAL_SIZE - buffer.buffered
        last_seq = seq + _MOST_AT_ONCE
        items: list[Item] = []
        blobs: list[BlobUse] = []
        for item in events:
            if isinstance(item, Run):
                items.append(item)
                seq, size = seq + len(item.deltas), size + len("".join(item.deltas))
            else:
                draft, at, index = item
                event: Event[Any] = Event(draft.type, seq, at, freeze(draft.data) if exposed else draft.data)
                if draft.type == CHUNK:
                    pack_into(items, event)
                else:
                    items.append(event)
                if draft.blobs:
                    blobs += [BlobUse(seq, *use) for use in draft.blobs.items()]
                    size += sum(len(body or b"") for body in draft.blobs.values())
                seq, size = seq + 1, size + draft.size
                if index is not None:
                    buffer.add_mark(history_mark(seq, index))
            if size >= room or seq >= last_seq:
                break
        if items:
            self.last_time = items[-1].times[-1] if isinstance(items[-1], Run) else items[-1].time
            buffer.add_all(items, size, blobs)
        return bool(items)

    def _cut(self) -> None:
        """Move the buffer's events into a commit, which waits here for `stage` or `save`."""
        self.size += self.buffer.buffered
        commit = self.buffer.cut(bulk=True)
        if commit is not None:
            self._commits.append(commit)
            self.buffer.landed(Receipt(0, []))

    def _write(self, tx: Transaction, *, named: bool) -> LogRow:
        row = self.buffer.stored.row
        if not self._staged:
            self._hold_parent(tx)
            row = logs.insert(tx, row if named else row._replace(name=None), self.buffer.header)
        for commit in self._commits:
            if commits.write(self.db, tx, row.log, row.epoch, commit) is None:
                raise StorageError(f"session {self.buffer.header.id!r} was removed while it was being created.")
        return row._replace(name=logs.name_of(self.buffer.header.id))

    def _hold_parent(self, tx: Transaction) -> None:
        """Lock a fork's parent, and raise if it was deleted or rewritten since the fork read it."""
        if self.parent is not None:
            seen, parent_id = self.parent.stored.row, self.parent.header.id
            row = logs.lock(self.db, tx, seen.log)
            if row is None or row.name is None or not row.is_same_log(seen) or row.count < self.parent.count:
                raise logs.not_found(parent_id)
            if row.rewrites != seen.rewrites:
                raise StorageError(f"session {parent_id!r} was rewritten while it was being forked. Try again.")


def check_blobs(tx: Transaction, row: LogRow, seed: Seed) -> None:
    """Raise `BlobNotFound` if the seed names an image or a file that the store lacks.

    A session's `events` are not checked, since they bring whatever blobs that session has.
    """
    seq = None if isinstance(seed, Events) else first_missing(tx, row.log)
    if seq is not None:
        raise BlobNotFound(
            f"seed event {seq} names an image or a file that this store lacks. Pass a session's `events` whole, "
            "which brings them, or give the block its base64 `data`."
        )


def _bring_blobs(draft: Draft, source: Events) -> None:
    """Copy an event's images and files from the seed's session, which may be in another store."""
    for digest, body in draft.blobs.items():
        if body is None:
            with suppress(BlobNotFound):
                draft.blobs[digest] = blob_of(source, digest)
