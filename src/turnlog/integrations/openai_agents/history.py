"""Folds a session's messages and edits into the SDK's list of items.

The history is a linked list, and every head that it has had since it was last cleared is kept, so a rewind costs
one look-up. What a recorded run appends ahead of the SDK is a draft, hidden until the SDK saves it or the turn
ends.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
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
from ..request_header import HEADER, UNSEEN
from .convert import ITEMS, NATIVE_CALLS, field, items_of

DRAFT = "draft"
SAVED = "openai-agents/saved"
"""This event says that the SDK has saved the drafts. Its `order` lists their seqs in the order that the SDK gave."""
_SHORT_LOG = 500
"""A log of up to this many events is read in one pass. In a longer one, the last clearing is found first."""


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

    types = (*MESSAGE_TYPES, "history/replace", "history/rewind", "turn/end", SAVED, HEADER)
    lazy = True

    def __init__(self) -> None:
        self.header = UNSEEN
        """This is the latest request's header. It outlasts a clearing of the history."""
        self._empty(0, None)

    def _empty(self, start: int, next: int | None) -> None:
        self.size = 0
        self._start = start
        """No event before this seq is held in memory."""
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

    def load(self, source: Session | SessionView) -> Self:
        """Fold the log from where the history was last cleared, unless that has been done."""
        if self._next is not None:
            return self
        stop = source.seq
        is_short, select = stop <= _SHORT_LOG, partial(source.events.select, stop=stop, frozen=False)
        with collector_paused():
            found = list(select(*self.types) if is_short else select("history/rewind", HEADER))
            self.header = next((event.data for event in reversed(found) if event.type == HEADER), UNSEEN)
            self._empty(_last_clearing([event for event in found if event.type == "history/rewind"], stop), None)
            for event in found if is_short else select(*self.types, start=self._start):
                if event.seq >= self._start and event.type != HEADER:
                    self._fold(event, source.blob)
        self._next = stop
        return self

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if self._next is None or event.seq < self._next:
            return
        if event.type == HEADER:
            self.header = event.data
        elif event.type == "history/rewind" and event.data["before"] <= self._start:
            self._empty(event.seq, event.seq if event.data["before"] == 0 else None)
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
        self._listed += new
        self._all_json = self._all_json and _is_json(new)
        self._listed_through = head
        items = last_of(self._listed, limit)
        with collector_paused():
            copies: list[Any] = msgspec.to_builtins(items) if self._all_json else deepcopy(items)
        return copies

    def _fold(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        head, data = self._heads[-1], event.data
        if event.type in ("history/rewind", "turn/end", SAVED):
            if event.type == "turn/end":
                self.repairs |= self._unsaved
            self._drafts_from, self._unsaved = None, {}
            if event.type == "history/rewind":
                head = self._before(data["before"])
            elif event.type == SAVED:
                head = _reordered(head, data["order"])
        elif event.type == "history/replace":
            head = self._replaced(event, blob)
            if data["start"] == data["end"] in self.repairs and len(data["messages"]) == 1:
                self.repairs[event.seq] = self.repairs[data["start"]]
        else:
            if DRAFT in data and self._drafts_from is None:
                self._drafts_from = event.seq
            if DRAFT in data:
                self._unsaved[event.seq] = data.get("callId", "")
            elif event.type == "tool/result" and "error" in data:
                self.repairs[event.seq] = data["callId"]
            message = None if ITEMS in data or PASSED_OVER in data else message_of(event)
            head = Node(head, event.seq, self._items(data, message, blob), event.type == "tool/result", event.seq)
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
        for item in items:
            if (kind := field(item, "type")) in NATIVE_CALLS or kind == "custom_tool_call":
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


def _last_clearing(rewinds: Sequence[Event[Any]], length: int) -> int:
    """Return the seq of the last rewind to the very start that no later rewind undoes, or else 0."""
    reach = length
    for rewind in rewinds[::-1]:
        if before := rewind.data["before"]:
            reach = min(reach, before)
        elif rewind.seq < reach:
            return rewind.seq
    return 0


def _is_json(items: list[Any]) -> bool:
    """Return whether `to_builtins`, which is many times quicker than `deepcopy`, copies `items` exactly."""
    try:
        return bool(msgspec.to_builtins(items) == items)
    except TypeError:
        return False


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
