"""The history is what the model sees: the log's messages with its edits applied.

Messages stand in log order, except that the results of one reply stand in the order of its calls. After
`history/rewind` the history is exactly what it was just before the seq named.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .blocks import ToolResult
from .errors import InvalidEvent
from .event_types import EDIT_TYPES
from .events import Event
from .history_lookups import Positions, RecentEdits, without_appended
from .messages import Message, message_of, replacements_of

Entry: TypeAlias = Message | Event[Any]
"""An entry is one change to the history: an appended message, or the event of an edit."""

_ANYWHERE = -1
"""An edit with this reach may have touched any message."""
_INDEX_AFTER = 64
"""An index is not due until edits have removed at least this many messages."""


def entries_of(events: Iterable[Event[Any]]) -> list[Entry]:
    """Convert events of the `HISTORY_TYPES` to entries. An empty reply gives none."""
    entries = [event if event.type in EDIT_TYPES else message_of(event) for event in events]
    return [entry for entry in entries if entry is not None]


class History:
    """A history holds the live messages, and is kept current by giving `extend` each new entry.

    A rewind past an edit that is no longer recent needs messages that are not here. It calls `earlier(count)`, which
    must return the history of the log's first `count` events. To start partway through a log, pass the `messages`
    that its first `count` events gave.
    """

    def __init__(
        self, earlier: Callable[[int], list[Message]], messages: Iterable[Message] = (), count: int = 0
    ) -> None:
        self.messages = list(messages)
        self.earlier = earlier
        # Each pair (seq, reach) says that the edit at `seq` touched no message older than `reach`. A history
        # that starts from an index cannot know the edits before it, so it assumes the worst.
        self._edits = [(count - 1, _ANYWHERE)] if count else []
        self._removed = 0
        self._results = _Results()
        self._positions, self._recent = Positions(), RecentEdits(count - 1)

    def copy(self) -> "History":
        """Return an independent copy, whose `earlier` the caller must set.

        The callback is not copied, because it would keep this history's session alive.
        """
        copied = History(lambda count: [], self.messages)
        copied._edits, copied._removed, copied._recent = self._edits.copy(), self._removed, self._recent.copy()
        return copied

    def extend(self, entries: Iterable[Entry]) -> None:
        """Apply the log's next entries, in order."""
        messages = self.messages
        for entry in entries:
            if not isinstance(entry, Message):
                self._edit(entry)
            elif messages and messages[-1].role != "assistant" and _call_id(entry) is not None:
                at = self._results.place(messages, entry)
                if at < len(messages) - 1:
                    self._positions.forget_from(at)
            else:
                messages.append(entry)

    def plan(self, edit: Event[Any]) -> tuple[slice, list[Message]]:
        """Return the slice of `messages` that `edit` would replace, and the messages that would take its place.

        Nothing is changed. Raise `InvalidEvent` if the edit does not apply.
        """
        if edit.type == "history/replace":
            return self.span(edit.data["start"], edit.data["end"]), replacements_of(edit)
        before = edit.data["before"]
        if not 0 <= before <= edit.seq:
            raise InvalidEvent(f"cannot rewind to before seq {before}: the log has {edit.seq} events.")
        if self.only_appended_since(before):
            return without_appended(self.messages, before)
        if self._recent.reach_back_to(before):
            return self._recent.undone(self.messages, before)
        return slice(0, len(self.messages)), self.earlier(before)

    def span(self, start: int, end: int) -> slice:
        """Return the slice from the first message with seq `start` through the last with seq `end`."""
        messages, stop = self.messages, None
        for at in range(self._positions.after(messages, end) - 1, -1, -1):
            if stop is None and messages[at].seq == end:
                stop = at + 1
            if stop is not None and messages[at].seq == start and (at == 0 or messages[at - 1].seq != start):
                return slice(at, stop)
        if stop is not None and any(message.seq == start for message in messages):
            raise InvalidEvent(f"the message with seq {start} comes after the one with seq {end}.")
        raise InvalidEvent(f"no message in the history has seq {end if stop is None else start}.")

    def take_index(self) -> list[int] | None:
        """Return the live messages' seqs if it is time to store them as an index, and otherwise None.

        An index lets a reader load the history without replaying its edits. One is due only after edits have
        removed enough messages since the last, so all of a log's indexes together take linear space.
        """
        if self._removed < self._index_after:
            return None
        self._removed = 0
        self._recent.clear()  # A reader that starts from the index cannot undo these either.
        return [message.seq for message in self.messages]

    @property
    def _index_after(self) -> int:
        return max(_INDEX_AFTER, len(self.messages) // 4)

    def only_appended_since(self, before: int) -> bool:
        """Return whether the messages older than seq `before` are untouched by every edit since then."""
        for seq, reach in reversed(self._edits):
            if seq < before:
                break
            if reach < before:
                return False
        return True

    def _edit(self, edit: Event[Any]) -> None:
        span, messages = self.plan(edit)
        old = self.messages[span]
        reach, removed = _ANYWHERE, len(old)
        if edit.type == "history/rewind":
            if self.only_appended_since(edit.data["before"]):
                reach, removed = edit.data["before"], removed - len(messages)
            elif self._recent.reach_back_to(edit.data["before"]):
                removed += len(messages)
            else:
                # Replaying this rewind would load a second history, so make an index due at once.
                removed += len(messages) + _INDEX_AFTER
        # This rewind has undone the edits since `reach`, so they no longer matter.
        while self._edits and reach != _ANYWHERE and self._edits[-1][0] >= reach:
            self._edits.pop()
        self._edits.append((edit.seq, reach))
        self._removed += removed
        self.messages[span] = messages
        self._results = _Results()
        self._positions.replace(span.start, old, messages)
        self._recent.add(edit.seq, span.start, len(messages), old)
        if self._recent.size > 2 * self._index_after:
            self._recent.clear()


def in_call_order(messages: Iterable[Message]) -> list[Message]:
    """Return appended messages with each reply's results in the order of its calls."""
    history = History(lambda count: [])
    history.extend(messages)
    return history.messages


def _call_id(message: Message) -> str | None:
    """Return the id of the call that a message answers, or None if it does not start with a result."""
    first = message.content[0] if message.content else None
    return first.tool_call_id if isinstance(first, ToolResult) else None


def _call_index(message: Message) -> Any:
    """Return the position of the call that a result answers, which it states if the reply repeats the call's id."""
    provider_data = message.tool_results[0].provider_data
    return None if provider_data is None else provider_data.get("callIndex")


class _Results:
    """This class puts results in the order of the last reply's calls, looking at each message once.

    A result's rank is the position, among the reply's calls, of the call that it answers.
    """

    def __init__(self) -> None:
        self._start = 0
        """This is the position of the first message after the reply."""
        self._unanswered: dict[str | None, list[int]] = {}
        """Each id maps to its unanswered ranks, last first. A result takes the first, unless it states another."""
        self._ranks: list[int] = []
        """This holds the rank of each message from `_start` on, or -1 for one that answers no call."""
        self._highest_rank = -1

    def place(self, messages: list[Message], result: Message) -> int:
        """Insert `result` before the first result of a later call, or else at the end. Return its position."""
        ranks = self._ranks
        # Start afresh if there is a newer reply among the messages that have not been ranked yet.
        for at in range(len(messages) - 1, self._start + len(ranks) - 1, -1):
            if messages[at].role == "assistant":
                self._start, self._unanswered, self._highest_rank = at + 1, {}, -1
                ranks.clear()
                for rank, call in reversed(list(enumerate(messages[at].tool_calls))):
                    self._unanswered.setdefault(call.id, []).append(rank)
                break
        ranks += map(self._rank, messages[self._start + len(ranks) :])
        own = self._rank(result)
        at = len(ranks)
        if 0 <= own < self._highest_rank:
            at = next(n for n, rank in enumerate(ranks) if rank > own)
        ranks.insert(at, own)
        messages.insert(self._start + at, result)
        return self._start + at

    def _rank(self, message: Message) -> int:
        """Mark the call that `message` answers as answered, and return its rank. Return -1 if there is no such call."""
        places = self._unanswered.get(_call_id(message))
        rank = -1
        if places:
            stated = _call_index(message) if len(places) > 1 else None
            rank = places.pop(places.index(stated) if stated in places else -1)
        self._highest_rank = max(self._highest_rank, rank)
        return rank
