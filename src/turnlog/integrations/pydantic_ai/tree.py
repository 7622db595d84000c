"""Folds a conversation's log into a tree of entries, and the record that points into it.

An entry event follows the ordinary events of its message, names them under the key `shown`, and holds the rest of
the message. Its `position` is the seq before which turnlog's history is that entry's, so a change of branch is one
`history/rewind`. A record event ends a save; entries after the last one are a run's drafts.

Redacting a PIN changes any number or text that happens to contain it. So an entry gives seqs as distances from its
own, which are short, and entries are named under the key `id`, which is renamed alike everywhere.
"""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

from ...log.events import Event
from ...runtime.gc_pause import collector_paused
from ..appender import MESSAGE_TYPES, PASSED_OVER
from ..redactions import REDACTED
from ..request_header import HEADER, UNSEEN
from ..usage import USAGE
from .values import messages_from, unpack_fields, unpack_record

ENTRY, RECORD = "pydantic-ai/entry", "pydantic-ai/record"
RETRY = "pydantic-ai/retry"
"""This event says that a run starts again after one failed. The conversation's usage lacks that one's `tokens`."""


@dataclass(slots=True)
class Node:
    """One entry of the tree. `seq` is that of its entry event."""

    id: str
    parent: "Node | None"
    seq: int
    position: int
    instructions: str | None
    """The latest instructions on the path to this entry."""
    fields: bytes
    """The message's fields, pickled because that is the quickest way to copy them. The pickle is never stored."""
    run_id: str | None


class Tree:
    """The fold of one conversation, with all of its branches."""

    types = (
        *MESSAGE_TYPES,
        "history/rewind",
        "history/replace",
        "turn/end",
        USAGE,
        ENTRY,
        RECORD,
        RETRY,
        HEADER,
        REDACTED,
    )

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.position = 0
        """The position that turnlog's history is at, not counting `unlinked`. It is -1 after a `history/replace`."""
        self.unlinked: list[Event[Any]] = []
        """The messages in the history that no entry names."""
        self.drafts: dict[int, tuple[Node, list[Event[Any]]]] = {}
        """The entries that no record has saved yet, each with its events, by its parent's position."""
        self.saved: Event[Any] | None = None
        """The latest record event."""
        self.revision: str | None = None
        """That record's revision. A redaction changes it, so that what was loaded before cannot be saved again."""
        self.replies: set[tuple[Any, str | None]] = set()
        """The time and the provider's id of each reply on any branch. A copy of a reply keeps both."""
        self.counted: Counter[str] = Counter()
        """The tokens that have been logged since the last save or recording ended."""
        self.header = UNSEEN
        """The latest request's header."""
        self._unsaved: dict[int, Event[Any]] = {}

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if event.type in ("assistant/message", USAGE) and "usageCounted" not in event.data:
            self.counted.update(event.data.get("usage", {}))
        if event.type == ENTRY:
            self._add(event, blob)
        elif event.type == HEADER:
            self.header = event.data
        elif event.type == RETRY:
            self.counted -= Counter(event.data["tokens"])
        elif event.type == "turn/end":
            self.counted = Counter()
        elif event.type == RECORD:
            if event.data["revision"] != self.revision:  # A new title is no save, and may come during a run.
                self.drafts, self._unsaved = {}, {message.seq: message for message in self.unlinked}
                self.counted = Counter()
            self.saved, self.revision = event, str(event.data["revision"])
        elif event.type == REDACTED:
            self.revision = self.revision and f"{self.revision}-{event.seq}"
        elif event.type.startswith("history/"):
            self.position = event.data["before"] if event.type == "history/rewind" else -1
            self.unlinked = []
            self.drafts = {key: draft for key, draft in self.drafts.items() if draft[0].position <= self.position}
        elif event.type != USAGE and PASSED_OVER not in event.data:
            self.unlinked.append(event)
            self._unsaved[event.seq] = event

    def record(self) -> ConversationRecord | None:
        if self.saved is None or self.revision is None:
            return None
        return replace(unpack_record(self.saved.data), revision=self.revision)

    @property
    def head(self) -> Node | None:
        """Return the entry at which the saved conversation ends."""
        head = None if self.saved is None else self.saved.data["head_id"]
        return None if head is None else self.nodes[head["id"]]

    def draft_path(self) -> list[Node]:
        """Return the drafts that continue the saved conversation, in order."""
        path, position = [], position_of(self.head)
        while position in self.drafts:
            path.append(self.drafts[position][0])
            position = path[-1].position
        return path

    @property
    def tip(self) -> Node | None:
        """Return the last draft that continues the saved conversation, or else the head."""
        drafts = self.draft_path()
        return drafts[-1] if drafts else self.head

    def path(self, id: str, limit: int | None) -> list[Node]:
        """Return the last `limit` entries up to and including `id`. Raises `KeyError` if there is no such entry."""
        nodes: list[Node] = []
        node: Node | None = self.nodes[id]
        while node is not None and len(nodes) != limit:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def _add(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        data = event.data
        parent = None if data["parent"] is None else self.nodes[data["parent"]["id"]]
        events = [self._unsaved[event.seq + distance] for distance in data["shown"]]
        fields = unpack_fields(data["message"], [block for each in events for block in each.data["content"]], blob)
        instructions = fields.pop("instructions", None if parent is None else parent.instructions)
        position = event.seq + data["position"]
        node = Node(data["id"], parent, event.seq, position, instructions, pickle.dumps(fields), fields.get("run_id"))
        self.nodes[node.id] = node
        if fields["kind"] == "response":
            self.replies.add((fields.get("timestamp"), fields.get("provider_response_id")))
        if node.position > event.seq:
            self.drafts[position_of(parent)] = node, events
            self.position = node.position
            self.unlinked = [each for each in self.unlinked if each.seq - event.seq not in data["shown"]]


def position_of(node: Node | None) -> int:
    return 0 if node is None else node.position


@collector_paused()
def entries_of(nodes: Iterable[Node]) -> list[ConversationEntry]:
    """Build Pydantic AI's entries for `nodes`, as new objects that the caller may change."""
    pairs = [(node, pickle.loads(node.fields)) for node in nodes]
    for node, fields in pairs:
        if fields["kind"] == "request":
            fields["instructions"] = node.instructions
    messages = messages_from([fields for _, fields in pairs])
    return [
        ConversationEntry(id=node.id, parent_id=node.parent.id if node.parent else None, message=message)
        for (node, _), message in zip(pairs, messages, strict=True)
    ]
