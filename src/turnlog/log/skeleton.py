"""The shape of a history without its text, for logs too large to hold in memory."""

from collections.abc import Iterable, Iterator
from typing import Any

from .blocks import Block, ToolCall, ToolResult
from .events import Event, Selection
from .history import Entry, History
from .messages import Message, message_of, replacements_of
from .tokens import estimate_tokens
from .values import FrozenDict, thaw
from .vocabulary import HISTORY_TYPES, MESSAGE_TYPES


class Skeleton:
    """Follows a log's edits: checks them, measures them, and says when an index is due."""

    EVENTS = Selection(HISTORY_TYPES)

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._applied = 0
        self._tokens: dict[int, int] = {}
        self.history = History(self._earlier)

    def follow(self, events: Iterable[Event[Any]]) -> None:
        for event in events:
            self.add(event)

    def add(self, event: Event[Any]) -> int:
        """Take an event of the `HISTORY_TYPES`. Returns how it changed the estimated size."""
        if event.type in MESSAGE_TYPES:
            message = message_of(event)
            if message is None:
                return 0
            self._entries.append(Message(message.role, _bones(message), event.seq))
            self._tokens[event.seq] = estimate_tokens([message])
            return self._tokens[event.seq]
        if event.type == "history/replace":
            messages = replacements_of(event)
            self._tokens[event.seq] = estimate_tokens(messages)
            bones = [{"role": message.role, "content": thaw(_bones(message))} for message in messages]
            event = Event(event.type, event.seq, event.time, {**event.data, "messages": bones})
        self.history.extend(self._entries[self._applied :])
        self._applied = len(self._entries)
        span, added = self.history.plan(event)
        delta = self._size(added) - self._size(self.history.messages[span])
        self.history.extend([event])
        self._entries.append(event)
        self._applied += 1
        return delta

    def _size(self, messages: list[Message]) -> int:
        return sum(self._tokens[seq] for seq in {message.seq for message in messages})

    def _earlier(self, count: int) -> list[Message]:
        history = History(self._earlier)
        history.extend(entry for entry in self._entries if entry.seq < count)
        return history.messages


def measure_edits(events: Iterable[Event[Any]]) -> Iterator[Event[Any]]:
    """`events`, a whole log with content as blocks, with `tokenDelta` filled in on each edit."""
    skeleton = Skeleton()
    for event in events:
        if event.type in HISTORY_TYPES:
            delta = skeleton.add(event)
            if event.type not in MESSAGE_TYPES:
                yield Event(event.type, event.seq, event.time, FrozenDict({**event.data, "tokenDelta": delta}))
                continue
        yield event


def _bones(message: Message) -> tuple[Block, ...]:
    calls = [ToolCall(call.id, "", "") for call in message.tool_calls]
    first = message.content[0] if message.content else None
    return (ToolResult(first.tool_call_id, (), False), *calls) if isinstance(first, ToolResult) else tuple(calls)
