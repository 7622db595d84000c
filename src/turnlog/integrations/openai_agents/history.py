"""A session's items: a fold of its messages and edits.

The history is a linked list, and every head that it has had is kept, so a rewind costs one look-up.
What a recorded run appends ahead of the SDK is a draft, hidden until the SDK saves it or the turn ends.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...log.events import Event
from ...log.messages import Message, message_of, replacements_of
from ..calls import PASSED_OVER
from ..lossless import unpack
from .copying import Kept, copies, keep
from .items import ITEMS, NATIVE_CALLS, field, items_of

DRAFT = "draft"
SAVED = "openai-agents/saved"
"""The SDK has saved the drafts. `order` has their seqs, in the order that it gave them."""

_MESSAGES = tuple(f"{role}/message" for role in ("user", "system", "context", "steering", "assistant"))


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One message. Its `items` are last first."""

    parent: "Node | None"
    seq: int
    items: tuple[Kept, ...]
    is_result: bool
    undo: int | None
    """A rewind to before this seq leaves exactly `parent`."""


class History:
    types = (*_MESSAGES, "tool/result", "history/replace", "history/rewind", "turn/end", SAVED)

    def __init__(self) -> None:
        self._seqs: list[int] = [-1]
        self._heads: list[Node | None] = [None]
        self._drafts_from: int | None = None
        self._call_types: dict[str, str] = {}

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        head, data = self._heads[-1], event.data
        if event.type in ("history/rewind", "turn/end", SAVED):
            self._drafts_from = None
            if event.type == "history/rewind":
                head = self._before(data["before"])
            elif event.type == SAVED:
                head = _reordered(head, data["order"])
        elif event.type == "history/replace":
            head = self._replaced(event, blob)
        else:
            if DRAFT in data and self._drafts_from is None:
                self._drafts_from = event.seq
            message = None if ITEMS in data or PASSED_OVER in data else message_of(event)
            head = Node(head, event.seq, self._items(data, message, blob), event.type == "tool/result", event.seq)
        self._seqs.append(event.seq)
        self._heads.append(head)

    @property
    def head(self) -> Node | None:
        """The last message that is not a draft."""
        return self._heads[-1] if self._drafts_from is None else self._before(self._drafts_from)

    def _before(self, seq: int) -> Node | None:
        return self._heads[bisect_left(self._seqs, seq) - 1]

    def _items(self, data: Any, message: Message | None, blob: Callable[[str], bytes]) -> tuple[Kept, ...]:
        if ITEMS in data:
            items = unpack(data[ITEMS], data["content"], blob)
        else:
            items = [] if message is None else items_of(message, self._call_types, blob)
        for item in items:
            if (kind := field(item, "type")) in NATIVE_CALLS or kind == "custom_tool_call":
                self._call_types[field(item, "call_id")] = kind
        return tuple([keep(item) for item in reversed(items)])

    def _replaced(self, event: Event[Any], blob: Callable[[str], bytes]) -> Node | None:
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


def last_items(node: Node | None, limit: int | None) -> list[Any]:
    """New copies of the last `limit` items through `node`. Nodes never change, so this needs no lock."""
    kept: list[Kept] = []
    while node is not None and (limit is None or len(kept) < limit):
        kept += node.items
        node = node.parent
    return copies(reversed(kept[:limit]))


def _reordered(head: Node | None, order: Sequence[int]) -> Node | None:
    nodes: dict[int, Node] = {}
    base = head
    while base is not None and base.seq in order:
        nodes[base.seq], base = base, base.parent
    order = [seq for seq in order if seq in nodes]
    return head if order == list(reversed(nodes)) else _relinked(base, [nodes[seq] for seq in order])


def _relinked(head: Node | None, nodes: Iterable[Node]) -> Node | None:
    for node in nodes:
        head = node if node.parent is head else replace(node, parent=head, undo=None)
    return head
