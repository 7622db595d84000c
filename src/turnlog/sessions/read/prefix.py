"""A log as it stood at one moment: what was stored, then what was still on its way to the disk."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

from msgspec.structs import replace

from ...log.attachments import is_hash
from ...log.chunks import Item, expand
from ...log.errors import BlobNotFound
from ...log.event_types import HISTORY_TYPES
from ...log.events import Event, Selection
from ...log.header import SessionHeader
from ...log.history import Entry, History, entries_of
from ...log.messages import Message, replacements_of
from ...log.open_state import OPEN_STATE_EVENTS, OpenState
from ...storage import blobs
from ...storage.stored_log import StoredLog

_HISTORY_EVENTS = Selection(HISTORY_TYPES)
_NEAR = 1000
"""A cached history that is fewer events behind than this is extended without looking for a later index."""


class Prefix:
    """A log's first `count` events. Those from seq `durable` on are not stored yet, and are in `tail`."""

    def __init__(
        self,
        stored: StoredLog,
        count: int,
        durable: int | None = None,
        tail: Sequence[Item] = (),
        tail_blobs: Sequence[blobs.BlobUse] = (),
    ) -> None:
        self.stored, self.count = stored, count
        self._durable = count if durable is None else durable
        self._tail, self._tail_blobs = tail, tail_blobs

    @property
    def header(self) -> SessionHeader:
        return self.stored.header

    def read(self, start: int, stop: int, selection: Selection, *, preload: bool = False) -> Iterator[Event[Any]]:
        """Yield the selected events from seq `start` up to `stop`."""
        stop = min(stop, self.count)
        stored = self.stored.events(start, min(stop, self._durable), selection, preload=preload)
        return chain(stored, expand(self._tail, start, stop, selection)) if stop > self._durable else stored

    def entries(self, start: int) -> Iterator[list[Entry]]:
        """Yield the history entries from seq `start` on, several at a time."""
        yield from self.stored.entries(start, self._durable)
        yield entries_of(expand(self._tail, max(start, self._durable), self.count, _HISTORY_EVENTS))

    def entries_before(self, stop: int) -> Iterator[Entry]:
        """Yield the history entries before seq `stop`, newest first."""
        yield from reversed(entries_of(expand(self._tail, self._durable, stop, _HISTORY_EVENTS)))
        yield from self.stored.entries_before(min(stop, self._durable))

    def saved_rows(self) -> Iterator[Any]:
        """Yield the stored projection checkpoints from which a fold of these events may start."""
        return self.stored.saved_rows(self._durable)

    def open_state(self, count: int | None = None) -> OpenState:
        """Return the turn, step and calls that are open after the first `count` events, by default all of them."""
        stop = self.count if count is None else count
        latest = min(stop, self._durable)
        while True:
            start, open_state = self.stored.open_state_before(latest) if latest else (0, OpenState())
            for event in self.read(start, stop, OPEN_STATE_EVENTS):
                open_state.apply(event)
            if open_state.is_detailed:
                return open_state
            if not start:
                return replace(open_state, partial=False)
            # Release 0.1.0 stored that state without the details of its calls, so start from an earlier one.
            latest = start - 1

    def history(self, count: int | None = None, *, cached: tuple[int, History] | None = None) -> History:
        """Return the history of the first `count` events, by default all of them.

        It is built from the latest stored index of the history, and the events after that. `cached` is a number of
        events and their history. Unless an index is later, that history is extended in place instead.
        """

        @cache  # A rewind past an edit replays the rewinds before it, which would double the work each time.
        def earlier(count: int) -> list[Message]:
            return self._replay(count, earlier).messages

        history = self._replay(self.count if count is None else count, earlier, cached)
        earlier.cache_clear()
        return history

    def _replay(
        self, count: int, earlier: Callable[[int], list[Message]], cached: tuple[int, History] | None = None
    ) -> History:
        durable = min(count, self._durable)
        start, seqs = (0, []) if cached and durable - cached[0] < _NEAR else self.stored.history_before(durable)
        if cached and cached[0] >= start:
            start, history = cached
            history.earlier = earlier
        else:
            history = History(earlier, self._indexed(seqs, start), start)
        for entries in self.stored.entries(start, durable):
            history.extend(entries)
        history.extend(entries_of(expand(self._tail, durable, count, _HISTORY_EVENTS)))
        return history

    def messages(self, count: int) -> list[Message]:
        return self.history(count).messages

    def blob(self, digest: str) -> bytes:
        """Return the bytes of an image or a file that these events name, or raise `BlobNotFound`."""
        body = None
        if is_hash(digest):
            uses = [use for use in self._tail_blobs if use.hash == digest]
            body = next((use.body for use in uses if use.body is not None), None)
            if body is None:
                body = blobs.load(self.stored.db, digest) if uses else self.stored.blob(digest, self._durable)
        if body is None:
            raise BlobNotFound(f"session {self.header.id!r} holds no image or file with hash {digest!r:.80}.")
        return body

    def blobs(self, digests: list[str]) -> dict[str, bytes]:
        """Return those of the blobs that stored events name, by hash. Any that is missing or damaged is left out."""
        in_tail = {use.hash for use in self._tail_blobs}
        return self.stored.blobs([each for each in digests if is_hash(each) and each not in in_tail], self._durable)

    def _indexed(self, seqs: list[int], count: int) -> list[Message]:
        """Return the messages that an index of the history lists by their seqs."""
        wanted = dict.fromkeys(seqs)
        found = {
            entry.seq: [entry] if isinstance(entry, Message) else replacements_of(entry)
            for entry in self.stored.entries_around(list(wanted), count)
            if entry.seq in wanted
        }
        return [message for seq in wanted for message in found[seq]]
