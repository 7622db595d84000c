"""What a history keeps so that an edit costs only what it changes: where each message is, and what edits removed."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from .messages import Message

_SEQ = attrgetter("seq")


class Positions:
    """This class finds a message by its seq, although edits keep shifting the messages after them.

    Each message gets a number that never falls along the history, and a replacement takes the number of what it
    replaces. Appended messages are numbered when they are first looked for, so an append costs nothing.
    """

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._by_seq: dict[int, int] = {}

    def after(self, messages: list[Message], seq: int) -> int:
        """Return a position that no message with this seq is at or after. It is right after the last one, if known."""
        numbers = self._numbers
        first = numbers[-1] + 1 if numbers else 0
        new = range(first, first + len(messages) - len(numbers))
        self._by_seq.update(zip(map(_SEQ, messages[len(numbers) :]), new, strict=True))
        numbers += new
        stop = bisect_right(numbers, self._by_seq.get(seq, -1))
        return stop if stop and messages[stop - 1].seq == seq else len(messages)

    def replace(self, start: int, old: list[Message], new: list[Message]) -> None:
        """Note that the messages `old`, at position `start`, have made way for `new`."""
        numbers = self._numbers
        for message in old:
            self._by_seq.pop(message.seq, None)
        if old and start + len(old) <= len(numbers) and len(set(map(_SEQ, new))) <= 1:
            self._by_seq.update(dict.fromkeys(map(_SEQ, new), numbers[start]))
            numbers[start : start + len(old)] = [numbers[start]] * len(new)
        else:
            self.forget_from(start)

    def forget_from(self, start: int) -> None:
        """Note that the messages from this position on have moved."""
        del self._numbers[start:]


class _Undo(NamedTuple):
    """The edit at `seq` put `added` messages at position `start`, in place of `removed`."""

    seq: int
    start: int
    added: int
    removed: list[Message]


class RecentEdits:
    """The latest edits with what they removed, so that a rewind can undo them without reading the log again."""

    def __init__(self, forgotten: int) -> None:
        self.size = 0
        """This counts the edits and the removed messages that are held."""
        self._forgotten = forgotten
        """No edit after this seq is missing."""
        self._undos: list[_Undo] = []

    def copy(self) -> "RecentEdits":
        copied = RecentEdits(self._forgotten)
        copied.size, copied._undos = self.size, self._undos.copy()
        return copied

    def add(self, seq: int, start: int, added: int, removed: list[Message]) -> None:
        self._undos.append(_Undo(seq, start, added, removed))
        self.size += 1 + len(removed)

    def clear(self) -> None:
        if self._undos:
            self.size, self._forgotten, self._undos = 0, self._undos[-1].seq, []

    def reach_back_to(self, before: int) -> bool:
        """Return whether every edit from seq `before` on is held."""
        return before > self._forgotten

    def undone(self, messages: list[Message], before: int) -> tuple[slice, list[Message]]:
        """Return the slice of `messages` that was otherwise just before seq `before`, and what stood there then."""
        older = messages.copy()
        same_start = same_end = len(older)

        def put(span: slice, replacement: list[Message]) -> None:
            nonlocal same_start, same_end
            same_start, same_end = min(same_start, span.start), min(same_end, len(older) - span.stop)
            older[span] = replacement

        def drop_appended(since: int) -> None:
            span, kept = without_appended(older, since)
            if len(kept) < span.stop - span.start:
                put(span, kept)

        for undo in reversed(self._undos):
            if undo.seq < before:
                break
            drop_appended(undo.seq + 1)
            put(slice(undo.start, undo.start + undo.added), undo.removed)
        drop_appended(before)
        return slice(same_start, len(messages) - same_end), older[same_start : len(older) - same_end]


def without_appended(messages: list[Message], since: int) -> tuple[slice, list[Message]]:
    """Return the end of `messages` that holds those appended from seq `since` on, and the others that it holds."""
    # Results may stand out of seq order, so go back to the last reply that stays, and filter what follows it.
    start = len(messages)
    while start and not (messages[start - 1].role == "assistant" and messages[start - 1].seq < since):
        start -= 1
    return slice(start, len(messages)), [message for message in messages[start:] if message.seq < since]
