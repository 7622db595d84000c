"""The write buffer: a live session's events that are not durable yet, and the projections that include them.

An append is `add`. A flush takes a *ticket* from `request`, and waits until that ticket is `reached`.
Meanwhile the committer takes a commit from `cut`, writes it, and reports the outcome to `landed`.

`lock` guards all of the state. It is never held during I/O or a listener, so an append waits for neither.
Events leave the buffer only when their commit has landed, and a commit that failed is sent again unchanged.
"""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...log.admission import Draft
from ...log.chunks import BlockKey, Item, Run, end_of, pack_into
from ...log.errors import BufferFull, InvalidState, OwnershipLost, SessionClosed, TurnlogError
from ...log.event_types import CHUNK, HISTORY_TYPES
from ...log.events import Event, Selection, now_ms
from ...log.header import SessionHeader
from ...projections.cells import Cells
from ...projections.fold import Cell
from ...projections.registry import changes_of
from ...projections.snapshot import Change
from ...storage import marks
from ...storage.blobs import BlobUse
from ...storage.commits import Commit, Receipt, Write
from ...storage.inbox import InboxEntry
from ...storage.logs import Head, Tail, unpack_head
from ...storage.stored_log import StoredLog
from ..read.prefix import Prefix
from .checkpointer import Checkpointer
from .commit_maker import CommitMaker
from .policy import MAX_BUFFERED, Merge, next_tail

_EVENT_SIZE, _CHUNK_SIZE = 48, 12
"""The bytes that an event and a chunk count for, on top of their data."""
_LONGEST_COPY = 64
"""The number of deltas from which a run is no longer copied to add one more."""


class _InFlight(NamedTuple):
    """A commit that has been cut but has not landed, with how much of the buffer it holds."""

    commit: Commit
    ticket: int
    items: int
    marks: int
    size: int


class WriteBuffer:
    """The unwritten end of one log that this process owns."""

    def __init__(
        self, stored: StoredLog, checkpointer: Checkpointer, schedule: Callable[["WriteBuffer"], None]
    ) -> None:
        row = stored.row
        self.stored = stored
        self.lock = threading.RLock()
        self.count = self.durable = row.count
        """The log has `count` events, of which the first `durable` are stored."""
        self.cells = Cells(self, self.lock)
        self.checkpointer = checkpointer
        self.history_backlog: list[Event[Any]] | None = None
        """The events that the live history has yet to apply, or None while that history is not loaded."""
        self.inbox_entries: list[InboxEntry] = []
        """The inbox entries that have been read from the store, and not yet delivered."""
        self.scheduled = False
        """Whether the background thread already knows to commit this buffer."""
        self.refusal: TurnlogError | None = None
        """The error that appends now raise, or None while they are accepted."""
        self.held_by: int | None = None
        """The thread that is inside `together()`, if there is one. No commit is cut meanwhile."""
        self.finished = False
        """Whether the log has been released or lost."""
        self.loss_reported = False
        """Whether a caller has been given the `OwnershipLost` error."""
        self.lost_in_doubt = False
        """Whether the commit that found the log lost may have landed at an earlier try."""
        self.inherited = False
        """Whether this is a copy of the parent's buffer, in a child of `os.fork`."""
        self._schedule = schedule
        self._items: list[Item] = []
        self._blobs: list[BlobUse] = []
        self._marks: list[marks.Mark] = []
        self._delivered: list[int] = []
        self._writes: list[Write] = []
        self._size = 0
        self._cut_items = 0
        self._open_run: Run | None = None
        self._in_flight: _InFlight | None = None
        self._ticket = self._landed_ticket = 0
        self._closing = self._reopened = False
        self.inbox_number = row.mail
        head = unpack_head(row.head)
        self.open_state = (
            head.open_state if head and head.open_state.is_detailed else Prefix(stored, row.count).open_state()
        )
        self.maker = CommitMaker(row, head.tail if head else Tail(row.count), self.open_state.turn + 1)

    @property
    def header(self) -> SessionHeader:
        return self.stored.header

    @property
    def lost(self) -> bool:
        """Whether another owner has taken the log over, or deleted it."""
        return isinstance(self.refusal, OwnershipLost)

    @property
    def buffered(self) -> int:
        """Roughly how many bytes are waiting to be written."""
        return self._size

    def prefix(self) -> Prefix:
        """Return the log as it stands now, with the buffered events. Later appends do not change it."""
        with self.lock:
            return Prefix(self.stored, self.count, self.durable, self._items.copy(), self._blobs.copy())

    def uncommitted(self) -> tuple[list[Item], list[BlobUse]]:
        """Return the events that are not durable yet, and the blobs that they name."""
        with self.lock:
            return self._items.copy(), self._blobs.copy()

    def read(self, start: int, stop: int, selection: Selection, *, preload: bool = False) -> Iterator[Event[Any]]:
        return self.prefix().read(start, stop, selection, preload=preload)

    def saved_rows(self) -> Iterator[Any]:
        return self.prefix().saved_rows()

    def add(
        self, draft: Draft, at: int | None = None, *, watched: bool = False, inbox_entry: InboxEntry | None = None
    ) -> tuple[Event[Any], tuple[Change, ...]]:
        """Append one event, and apply it to the projections.

        Return the event and, if `watched`, the projection views that it changed. `at` is the event's time, if that is
        not now. `inbox_entry` is the entry that it delivers, if any.
        """
        kind, size = draft.type, draft.size
        if draft.blobs:
            size += sum(len(body or b"") for body in draft.blobs.values())
        with self.lock:
            self.check_open()
            # The start and end of a turn or step have no size, so a turn can always end. An inbox entry is let
            # through because it is in memory already.
            if size and inbox_entry is None and self._size + size > MAX_BUFFERED:
                raise BufferFull(
                    f"session {self.header.id!r} has {self._size >> 20} MiB waiting for the disk, so this event "
                    "was refused. Call flush(): it waits, or raises the reason why writes fail."
                )
            event: Event[Any] = Event(kind, self.count, now_ms() if at is None else at, draft.data)
            self._open_run = None
            if not self.scheduled:
                self._schedule(self)
            replaced, items = self._with_chunk(event) if kind == CHUNK else (len(self._items), [event])
            size += _CHUNK_SIZE if kind == CHUNK else _EVENT_SIZE
            blobs = [BlobUse(event.seq, *use) for use in draft.blobs.items()] if draft.blobs else ()
            inbox_entries = (
                self.inbox_entries
                if inbox_entry is None
                else [other for other in self.inbox_entries if other is not inbox_entry]
            )
            open_state = self.open_state.after(event)
            changed: list[tuple[Cell, Any]] = []
            try:
                self.cells.apply(event, changed)
            except BaseException:
                for cell, old in changed:
                    cell.state = old
                raise
            # Ctrl-C strikes only at a call or a loop, so these lines happen together or not at all.
            self._items[replaced:] = items
            self._blobs += blobs
            self._size += size
            self.count += 1
            self.open_state, self.inbox_entries = open_state, inbox_entries
            if inbox_entry is not None:
                self._delivered += (inbox_entry.number,)
            if kind == CHUNK:
                # Once the projections have seen a stream's first token, most of them want no more.
                last = items[-1]
                self._open_run = last if event.data["delta"] and isinstance(last, Run) else None
            elif self.history_backlog is not None and kind in HISTORY_TYPES:
                self.history_backlog += (event,)
            elif kind in ("turn/end", "session/title"):  # A list should show either at once.
                self.checkpointer.due = True
            return event, changes_of(changed) if watched and changed else ()

    def extend_run(self, key: BlockKey, delta: str) -> bool:
        """Add a delta to the open run of chunks without building an event. Return False if `add` must be used."""
        with self.lock:
            run = self._open_run
            if run is None or run.key != key or self.cells.every_chunk or self._size > MAX_BUFFERED:
                return False
            now, size = time.time_ns() // 1_000_000, len(delta) + _CHUNK_SIZE
            run.times += (now,)  # There are no calls from here on, so Ctrl-C cannot strike half way.
            run.deltas += (delta,)
            self._size += size
            self.count += 1
            return True

    def add_all(self, items: list[Item], size: int, blobs: list[BlobUse]) -> None:
        """Append events that already have their seqs and times, to a log that has no listeners yet.

        `size` is the size of their data. If this raises, the buffer must not be used again.
        """
        with self.lock:
            open_state, apply, first_only = self.open_state.copy(), self.cells.apply, not self.cells.every_chunk
            for item in items:
                if isinstance(item, Run):
                    size += _CHUNK_SIZE * len(item.deltas)
                    for event in item.events(0, end_of(item), first_only=first_only):
                        open_state.apply(event)
                        apply(event, None)
                else:
                    size += _EVENT_SIZE
                    open_state.apply(item)
                    apply(item, None)
            self._items += items
            self._blobs += blobs
            self._size += size
            self.open_state, self.count = open_state, end_of(items[-1])

    def add_mark(self, mark: marks.Mark) -> None:
        """Have the next commit store a mark, which lets readers start from the middle of the log."""
        with self.lock:
            self._marks.append(mark)

    def add_write(self, write: Write) -> None:
        """Have the next commit also make this write. Inside `together()`, that is the commit of the block's events."""
        with self.lock:
            self._writes.append(write)

    def holds(self, inbox_entry: InboxEntry) -> bool:
        """Return whether an inbox entry has still to be dealt with."""
        return any(other is inbox_entry for other in self.inbox_entries)

    def pass_over(self, inbox_entry: InboxEntry) -> None:
        """Forget an inbox entry, and leave it as it is in the store."""
        with self.lock:
            self.inbox_entries = [other for other in self.inbox_entries if other is not inbox_entry]

    def consume(self, inbox_entry: InboxEntry) -> None:
        """Drop an inbox entry that adds no event. The next commit marks it as delivered."""
        with self.lock:
            self.inbox_entries.remove(inbox_entry)
            self._delivered.append(inbox_entry.number)

    def receive(self, inbox_entries: list[InboxEntry]) -> None:
        """Take in the waiting inbox entries that a read or a commit has found, apart from those seen before."""
        with self.lock:
            new = [entry for entry in inbox_entries if entry.number > self.inbox_number]
            if new:
                self.inbox_entries, self.inbox_number = self.inbox_entries + new, new[-1].number

    def check_open(self) -> None:
        """Raise the reason why appends are refused, if they are."""
        if self.refusal is not None:
            self.loss_reported = self.lost
            raise type(self.refusal)(*self.refusal.args)

    def request(self, *, checkpoint: bool = False, close: bool = False) -> int:
        """Return a ticket, which is `reached` once everything appended so far is durable.

        With `checkpoint`, the commit also checkpoints the projections. With `close`, appends are refused from now on,
        and the commit releases the log.
        """
        with self.lock:
            if self.held_by == threading.get_ident():
                raise InvalidState(f"session {self.header.id!r} cannot be flushed inside its together() block.")
            if close and not self._closing:
                self._closing, self._open_run = True, None
                self.refusal = self.refusal or SessionClosed(
                    f"session {self.header.id!r} is closed. Resume it to append to it."
                )
            self.checkpointer.due |= checkpoint
            self._ticket += 1
            return self._ticket

    def reopen(self) -> None:
        """Accept appends again after the closing commit. The log's epoch still guards the next commit."""
        with self.lock:
            self.held_by, self.refusal, self.finished, self._closing = threading.get_ident(), None, False, False
            self._reopened = True

    def end_reopening(self) -> None:
        """Make what was appended since `reopen` one closing commit, of which no part can be cut before."""
        with self.lock:
            self.held_by = None
            self.request(close=True)

    def reached(self, ticket: int) -> bool:
        """Return whether the ticket's commit has landed. Raise if it never will, because the log is not ours."""
        if (self.lost or self.inherited) and self._landed_ticket < ticket:
            self.check_open()
        return self.finished or self._landed_ticket >= ticket

    @property
    def has_work(self) -> bool:
        """Whether any event, checkpoint or release still has to be committed."""
        return not self.finished and (bool(self._items) or self._closing or self.checkpointer.is_behind(self.count))

    @property
    def has_unlanded_commit(self) -> bool:
        """Whether a commit has been cut and has not landed."""
        return self._in_flight is not None

    def cut(self, *, bulk: bool = False) -> Commit | None:
        """Return the next commit, or None if there is nothing to write. One thread at a time may call this.

        With `bulk`, the session's time in the list is left alone, and compression gives up 4% of size to save 40% of
        its time.
        """
        if self._in_flight is not None:
            self._in_flight.commit.in_doubt = True
            return self._in_flight.commit
        with self.lock:
            if self.finished or self.held_by is not None:
                return None
            ticket, stop, size, closing = self._ticket, self.count, self._size, self._closing
            streaming = self.open_state.stream_start is not None
            tail, merge = next_tail(self.maker.tail, stop, size, streaming=streaming, closing=closing)
            update = self.checkpointer.take(self.cells, stop, closing=closing, whole=merge is Merge.SEAL)
            if not (size or closing or update or self._delivered or self._marks or self._writes):
                self._landed_ticket = ticket
                return None
            commit = Commit(
                start=self.durable,
                stop=stop,
                segments=[],
                head=None,
                columns={"owner": None} if closing else {},
                merge_from=None,
                blobs=self._blobs.copy(),
                marks=self._marks.copy(),
                checkpoint=update,
                tagged=bool(self.header.cwd or self.header.parent_session or self.header.labels),
                mail=self.inbox_number,
                delivered=self._delivered.copy(),
                writes=self._writes.copy(),
                reopened=self._reopened,
            )
            items, head, mark_count = self._items.copy(), Head(self.open_state, tail), len(self._marks)
            # Later chunks must not join a run that this commit holds.
            self._open_run, self._cut_items = None, len(items)
        self.maker.fill(commit, items, size, head, merge, bulk=bulk)
        self._in_flight, self.maker.tail = _InFlight(commit, ticket, len(items), mark_count, size), tail
        return commit

    def landed(self, receipt: Receipt | None) -> None:
        """Drop what the commit from `cut` has stored. A `receipt` of None means that the log has been lost."""
        assert self._in_flight is not None
        commit, ticket, items, mark_count, size = self._in_flight
        blobs, delivered, writes = len(commit.blobs), len(commit.delivered), len(commit.writes)
        with self.lock:
            if receipt is None:
                self.lost_in_doubt = commit.in_doubt
                self.abandon(
                    OwnershipLost(
                        f"session {self.header.id!r} was taken over or deleted by another writer, and the "
                        f"events from seq {self.durable} on may not have been stored. Resume it again."
                    )
                )
                return
            # Ctrl-C strikes only at a call or a loop, so the lines before `receive` happen together or not at all.
            del self._items[:items], self._blobs[:blobs], self._marks[:mark_count], self._delivered[:delivered]
            del self._writes[:writes]
            self._size, self._cut_items = self._size - size, 0
            self.durable, self._landed_ticket, self._in_flight = commit.stop, ticket, None
            self.maker.tail_segments = receipt.tail
            if "state" in commit.columns:
                self.maker.state = commit.columns["state"]
            self.finished = "owner" in commit.columns
            self.receive(receipt.inbox_entries)
            self.checkpointer.summary = receipt.summary or self.checkpointer.summary
            if (ahead := self.stored.read_ahead) is not None:
                ahead.extend(commit.segments, self.stored.row.count)
            self.inbox_number = max(self.inbox_number, receipt.mail)

    def abandon(self, reason: TurnlogError) -> None:
        """Stop writing, and have every later append raise `reason`."""
        self.refusal, self.finished, self._open_run, self._in_flight = reason, True, None, None

    def _with_chunk(self, event: Event[Any]) -> tuple[int, list[Item]]:
        """Return a position, and the items to put in the buffer from there on to add a chunk.

        The buffer itself is not changed, so that `add` can change everything at once.
        """
        last = self._items[-1] if len(self._items) > self._cut_items else None
        # A short run is copied so that it can grow. Merging joins whatever is left apart.
        if isinstance(last, Run) and len(last.deltas) < _LONGEST_COPY:
            items: list[Item] = [Run(last.seq, last.key, last.times.copy(), last.deltas.copy())]
        else:
            items = []
        position = len(self._items) - len(items)
        pack_into(items, event)
        return position, items
