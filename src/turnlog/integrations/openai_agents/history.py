"""Folds a session's messages and edits into the SDK's list of items.

The history is a linked list, and every head that it has had since it was last cleared is kept, so a rewind costs
one look-up. What a recorded run appends ahead of the SDK is a draft, hidden until the SDK saves it or the turn
ends.

The log is loaded from its end, and only as far back as a reader needs: to the last clearing, or to a prompt that has
enough items after it.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from ...log.events import Event
from ...log.messages import Message, message_of, replacements_of
from ...log.values import to_json
from ...runtime.gc_pause import collector_paused
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import MESSAGE_TYPES, PASSED_OVER
from ..lossless import unpack
from .convert import ITEMS, NATIVE_CALLS, field, items_of

DRAFT = "draft"
SAVED = "openai-agents/saved"
"""This event says that the SDK has saved the drafts. Its `order` lists their seqs in the order that the SDK gave."""
_MESSAGES = frozenset(MESSAGE_TYPES)
_OTHER_CALLS = NATIVE_CALLS | {"custom_tool_call"}
_EDITS = ("history/replace", "history/rewind")
_FIRST_READ = 256
"""A load first reads this many events from the end of the log, and then four times as many each time."""


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One message of the history, with the SDK's items for it and a link to the message before it."""

    parent: "Node | None"
    seq: int
    items: list[Any]
    is_result: bool
    undo: int | None
    """A rewind to before this seq leaves exactly `parent`. It is None if no rewind does."""


class History:
    """The fold of one session. Call `load` before reading it: adding items needs no history, so none is read."""

    types = (*MESSAGE_TYPES, *_EDITS, "turn/end", SAVED)
    lazy = True

    def __init__(self) -> None:
        self._empty(0, None)

    def _empty(self, start: int, next: int | None, *, is_whole: bool = True) -> None:
        self.size = 0
        self._start = start
        """No event before this seq is held in memory."""
        self._is_whole = is_whole
        """This is false if the history may have messages from before `_start`."""
        self._next = next
        """The seq of the next event to fold, or None until `load` is called."""
        self._seqs: list[int] = [-1]
        self._heads: list[Node | None] = [None]
        self._drafts_from: int | None = None
        self.repairs: dict[int, str] = {}
        """The seqs of the messages that a failed run left and the SDK never saved. A result's has its call's id."""
        self._unsaved: dict[int, str] = {}
        self._call_types: dict[str, str] = {}
        self._listed: list[Any] = []
        self._listed_through: Node | None = None
        self._all_json = True

    def load(self, source: Session | SessionView, count: int | None = None) -> Self:
        """Fold as much of the log as the last `count` items need, or all of them, unless that has been done."""
        if not self._holds(count):
            self._load(source, count)
        if not self._holds(count):  # Some of the messages had no items.
            self._load(source, None)
        return self

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if self._next is None or event.seq < self._next:
            return
        if _is_clearing(event):
            self._empty(event.seq, event.seq)
        elif self._start and event.type in _EDITS and _reach_of(event) <= self._start:
            self._empty(event.seq, None)
        else:
            self._fold(event, blob)

    @property
    def head(self) -> Node | None:
        """Return the last message that is not a draft."""
        return self._heads[-1] if self._drafts_from is None else self._before(self._drafts_from)

    def items(self, limit: int | None) -> list[Any]:
        """Return new copies of the items, or of the last `limit` of them."""
        head = node = self.head
        unlisted: list[Node] = []
        while node is not None and node is not self._listed_through:
            unlisted.append(node)
            node = node.parent
        if node is None:
            self._listed = []
        new = [item for each in reversed(unlisted) for item in each.items]
        self._listed_through = head
        with collector_paused():
            listed = last_of(self._listed, None if limit is None else max(limit - len(new), 0))
            copies: list[Any] = msgspec.to_builtins(listed) if self._all_json else deepcopy(listed)
            self._listed += new
            return copies + last_of(self._first_copies(new), limit)

    def _first_copies(self, items: list[Any]) -> list[Any]:
        """Copy newly listed items, and note whether `to_builtins`, which is much quicker than `deepcopy`, is exact."""
        with suppress(TypeError):
            copies: list[Any] = msgspec.to_builtins(items)
            if copies == items:
                return copies
        self._all_json = False
        return deepcopy(items)

    def _holds(self, count: int | None) -> bool:
        """Return whether what is loaded has the last `count` items, or all if that is None."""
        if self._next is None:
            return False
        if self._is_whole or count is None:
            return self._is_whole
        node = self.head
        while node is not None and count > 0:
            count, node = count - len(node.items), node.parent
        return count <= 0

    def _load(self, source: Session | SessionView, count: int | None) -> None:
        stop, blob = source.seq, source.blob
        with collector_paused():
            events, is_whole = _needed(_newest_first(source, stop), stop, count)
            is_from_the_top = is_whole and not (events and _is_clearing(events[-1]))
            self._empty(0 if is_from_the_top else events[-1].seq, None, is_whole=is_whole)
            while events:
                self._fold(events.pop(), blob)
        self._next = stop

    def _fold(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        head, data = self._heads[-1], event.data
        if event.type in _MESSAGES:
            is_result = event.type == "tool/result"
            if DRAFT in data:
                self._drafts_from = event.seq if self._drafts_from is None else self._drafts_from
                self._unsaved[event.seq] = data.get("callId", "")
            elif is_result and "error" in data:
                self.repairs[event.seq] = data["callId"]
            message = None if ITEMS in data or PASSED_OVER in data else message_of(event)
            head = Node(head, event.seq, self._items(data, message, blob), is_result, event.seq)
        elif event.type == "history/replace":
            head = self._replaced(event, blob)
            if data["start"] == data["end"] in self.repairs and len(data["messages"]) == 1:
                self.repairs[event.seq] = self.repairs[data["start"]]
        else:
            if event.type == "turn/end":
                self.repairs |= self._unsaved
            self._drafts_from, self._unsaved = None, {}
            if event.type == "history/rewind":
                head = self._before(data["before"])
            elif event.type == SAVED:
                head = _reordered(head, data["order"])
        self._seqs.append(event.seq)
        self._heads.append(head)

    def _before(self, seq: int) -> Node | None:
        """Return the last message of the history as it stood before `seq`."""
        return self._heads[bisect_left(self._seqs, seq) - 1]

    def _items(self, data: Any, message: Message | None, blob: Callable[[str], bytes]) -> list[Any]:
        """Return the SDK's items for a message: those stored with it, or else ones converted from its content."""

        def counted(digest: str) -> bytes:
            self.size += len(body := blob(digest))
            return body

        self.size += len(to_json(data))
        if ITEMS in data:
            items: list[Any] = unpack(data[ITEMS], data["content"], counted)
        else:
            items = [] if message is None else items_of(message, self._call_types, counted)
        if "callId" not in data:  # A result holds no call.
            for item in items:
                if (kind := field(item, "type")) in _OTHER_CALLS:
                    self._call_types[field(item, "call_id")] = kind
        return items

    def _replaced(self, event: Event[Any], blob: Callable[[str], bytes]) -> Node | None:
        """Return the last message of the history after a `history/replace` event."""
        start, end = event.data["start"], event.data["end"]
        later: list[Node] = []
        node = self._heads[-1]
        while node is not None and node.seq != end:
            later.append(node)
            node = node.parent
        # turnlog keeps a reply's results in the order of its calls, so those of a span may run on past `end`.
        while start != end and node is not None and node.is_result and later and later[-1].is_result:
            later.pop()
        while node is not None and (node.seq != start or (node.parent is not None and node.parent.seq == start)):
            node = node.parent
        head, undo = (None, None) if node is None else (node.parent, node.undo)
        for data, message in zip(event.data["messages"], replacements_of(event), strict=True):
            head = Node(head, event.seq, self._items(data, message, blob), bool(message.tool_results), undo)
            undo = None
        return _relinked(head, reversed(later))


def last_of(items: list[Any], limit: int | None) -> list[Any]:
    return items if limit is None else items[max(len(items) - limit, 0) :]


def _newest_first(source: Session | SessionView, stop: int) -> Iterator[Event[Any]]:
    """Yield the history's events before seq `stop`, newest first."""
    length = _FIRST_READ
    while stop > 0:
        start = max(stop - length, 0)
        yield from reversed(list(source.events.select(*History.types, start=start, stop=stop, frozen=False)))
        stop, length = start, 4 * length


def _needed(events: Iterable[Event[Any]], stop: int, count: int | None) -> tuple[list[Event[Any]], bool]:
    """Take `events`, newest first, as far as the last `count` messages need. Also return whether that is all of them.

    The fold can start at a clearing or a prompt, if no later edit reaches back to it.
    """
    needed, reach, messages = [], stop, 0
    for event in events:
        needed.append(event)
        if event.type in _EDITS:
            if not _is_clearing(event):
                reach = min(reach, _reach_of(event))
            elif event.seq < reach:
                return needed, True
        elif count is not None and event.seq < reach and event.type in _MESSAGES:
            messages += 1
            if messages >= count and event.type == "user/message":
                return needed, False
    return needed, True


def _is_clearing(event: Event[Any]) -> bool:
    return event.type == "history/rewind" and event.data["before"] == 0


def _reach_of(edit: Event[Any]) -> int:
    """Return the earliest seq that an edit names."""
    data = edit.data
    seq: int = data["before"] if edit.type == "history/rewind" else min(data["start"], data["end"])
    return seq


def _reordered(head: Node | None, order: Sequence[int]) -> Node | None:
    """Put the last messages in the `order` of seqs given, and return the new last message."""
    nodes: dict[int, Node] = {}
    base = head
    while base is not None and base.seq in order:
        nodes[base.seq], base = base, base.parent
    order = [seq for seq in order if seq in nodes]
    return head if order == list(reversed(nodes)) else _relinked(base, [nodes[seq] for seq in order])


def _relinked(head: Node | None, nodes: Iterable[Node]) -> Node | None:
    """Link `nodes` after `head`, and return the last. A node whose parent changes is copied."""
    for node in nodes:
        head = node if node.parent is head else replace(node, parent=head, undo=None)
    return head
