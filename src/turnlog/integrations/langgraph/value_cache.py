"""Caches the stored messages and values of one thread, by seq and by content.

A stored value is JSON in which `{"$": seq}` stands for an earlier event: a message, or a `langgraph/value`.
Whatever is in the cache has all that it refers to there as well.
"""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...log.errors import CorruptLog
from ...log.events import Event
from ...log.values import to_json
from ...runtime.gc_pause import collector_paused
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import MESSAGE_TYPES
from .convert import EventForm, Spent, form_of
from .items import FIELD, STANDARD, Item, as_message, fingerprint_of, rest_of
from .model_calls import ModelCalls

VALUE = "langgraph/value"
OUTSIDE_HISTORY = "langgraph/message"
"""The event for a message that is not in the history, or that differs from one there only in its `rest`."""
COUNTED = "counted"
"""This field marks a reply outside the history whose usage has been recorded."""
IN_HISTORY = (*MESSAGE_TYPES, "history/replace")
_MAX_GAP = 256
"""Wanted events that are closer together than this are read as one range."""


class ValueCache:
    """The loaded messages and values of one thread. `Thread.attach` sets `source` and `serde` at each use."""

    source: Session | SessionView
    serde: SerializerProtocol

    def __init__(self) -> None:
        self.size = 0
        self.nodes: dict[int, Any] = {}
        """What each loaded event holds, by seq: an `Item`, or a value's JSON."""
        self.by_id: dict[object, Item] = {}
        self._by_fingerprint: dict[bytes, Item] = {}
        """The items that `by_id` cannot find."""
        self._unprepared: list[tuple[Item, Item | None]] = []
        """The items that `prepare` has not seen, each with the one whose place it took in `by_id`."""
        self.encoded: dict[object, Any] = {}
        """The JSON of large values that were met before, by fingerprint or by their items."""
        self.runs: dict[int, tuple[Item, ...]] = {}
        """The values that are lists of messages and nothing else."""
        self.counted: list[Spent] = []
        """The usage that the current write has logged."""
        self.to_count: list[Spent] = []
        """The usage of the replies that the current write has stored outside the history, until it is logged."""
        self.calls: ModelCalls | None = None
        """The model calls of the run that the current write is for."""
        self._values: dict[bytes, dict[str, int]] = {}
        self._unnamed: Item | None = None
        """The last item added, if it has no id. The reducer may be about to give it one."""

    def prepare(self) -> None:
        """Make the items that were added quick to find, compare and copy. A single read has no use for that."""
        unprepared, self._unprepared = self._unprepared, []
        for item, displaced in unprepared:
            item.prepare()
            for unfound in (displaced, item if item.cls is None or item.id is None else None):
                if unfound is not None:
                    self._by_fingerprint[fingerprint_of(unfound.build(self.serde), self.serde)] = unfound

    def items_of(self, values: list[Any]) -> list[Item | None]:
        """Return what `_identify` gives for each value. An unchanged message is found quickly, by its id."""
        self.prepare()
        find, identify = self.by_id.get, self._identify
        try:
            return [
                item
                if type(value) in STANDARD
                and (item := find((fields := value.__dict__)["id"])) is not None
                and item.cls is type(value)
                and item.comparable == fields
                and not value.__pydantic_extra__
                else identify(value)
                for value in values
            ]
        except (TypeError, ValueError):  # A field now holds something like an array, which will not be compared.
            return list(map(identify, values))

    def _identify(self, value: Any) -> Item | None:
        """Return a message's item, which is new if it is not stored as it is now, or None for any other value."""
        if isinstance(value, RemoveMessage) or not isinstance(value, BaseMessage | dict | str | tuple | list):
            return None
        if (item := self._by_fingerprint.get(fingerprint_of(value, self.serde))) is not None:
            return item
        message = as_message(value)
        if message is None or isinstance(message, RemoveMessage):
            return None
        id = value.get("id") if isinstance(value, dict) else getattr(value, "id", None)
        form = form_of(message)
        rest = rest_of(value, id, form, self.serde)
        # A prompt is stored as it was given, and then again as the message that the reducer made of it.
        earlier = self.by_id.get(rest.get("id")) or (self._unnamed if "id" in rest else None)
        same = earlier is not None and earlier.form.is_same_message(form)
        item = Item(form, rest, rest.get("id"), earlier.original if earlier and same else None)
        item.usage_counted = item.id in self.by_id and self.by_id[item.id].original.usage_counted
        item.usage_counted |= self.calls is not None and item.id in self.calls.counted_elsewhere
        return item

    def add_item(self, event: Event[Any], blob: Callable[[str], bytes], item: Item | None = None) -> Item:
        """Cache the event of a message, and return its item.

        A message that the saver did not write gets an item that is in no checkpoint.
        """
        data, original = event.data, None
        if FIELD not in data:
            form, rest = EventForm(event.type, {"content": ()}), {"value": None}
        elif event.type == "history/replace":
            form, rest = EventForm.from_history(data["messages"][0]), data[FIELD]
        elif "of" in data:
            original = self.nodes[data["of"]]
            form, rest = original.form, data[FIELD]
        else:
            form, rest = EventForm(data.get("type", event.type), data), data[FIELD]
        item = self.nodes[event.seq] = item or Item(form, rest, original=original)
        item.mark_stored(event.seq, form, rest, blob)
        item.usage_counted |= event.type != OUTSIDE_HISTORY or COUNTED in data
        self.size += len(to_json(data)) + sum([block.get("size", 0) for block in form.content])
        self._unprepared.append((item, self.by_id.get(item.id)))
        if item.id is not None:
            self.by_id[item.id] = item
        self._unnamed = item if item.id is None and FIELD in data else None
        return item

    def share(self, session: Session, tree: Any, encoded: bytes) -> dict[str, int]:
        """Return a reference to the value with this JSON, and append the value first if it is not stored yet."""
        ref = self._values.get(sha256(encoded).digest())
        return ref or self._add_value(session.append(VALUE, {"value": tree}), encoded)

    def load(self, seqs: Iterable[int]) -> None:
        """Read these events and all that they refer to, a level at a time."""
        if missing := {seq for seq in seqs if seq not in self.nodes}:
            with collector_paused():
                self._load(missing)

    def _load(self, wanted: set[int]) -> None:
        events = self._indirect_events(wanted)
        needed = wanted.union(*map(_needed_by, events.values()))
        messages = {seq for seq in needed if seq not in self.nodes and seq not in events}
        read = self._read(_spans(messages), *IN_HISTORY)
        if absent := messages - read.keys():
            raise CorruptLog(
                f"a checkpoint of thread {self.source.id!r} refers to seq {min(absent)}, which holds no value. "
                "Was the session edited, or copied with other seqs?"
            )
        events |= {seq: read[seq] for seq in messages}
        for _, event in sorted(events.items()):
            if event.type == VALUE:
                self._add_value(event, to_json(event.data["value"]))
            else:
                self.add_item(event, self.source.blob)

    def _indirect_events(self, wanted: set[int]) -> dict[int, Event[Any]]:
        """Return, by seq, the values and the messages outside the history that `wanted` leads to.

        They are stored apart from the history's messages, which can then be read in one go.
        """
        events: dict[int, Event[Any]] = {}
        read: dict[int, Event[Any]] = {}
        searched: set[int] = set()
        while wanted := {seq for seq in wanted if seq not in self.nodes and seq not in events}:
            # A value refers to what came shortly before it, so the next level seldom needs another read.
            spans = [range(max(span.start - _MAX_GAP, 0), span.stop) for span in _spans(wanted - searched)]
            read |= self._read(spans, VALUE, OUTSIDE_HISTORY)
            searched.update(*spans)
            found = {seq: read[seq] for seq in wanted & read.keys()}
            events |= found
            wanted = {needed for event in found.values() for needed in _needed_by(event)}
        return events

    def _add_value(self, event: Event[Any], encoded: bytes) -> dict[str, int]:
        value = self.nodes[event.seq] = event.data["value"]
        self.size += len(encoded)
        ref = self._values.setdefault(sha256(encoded).digest(), {"$": event.seq})
        if isinstance(value, list | tuple):
            run: Any = tuple([self.nodes.get(part.get("$", -1)) if isinstance(part, dict) else None for part in value])
            if all(type(node) is Item for node in run):
                self.runs[event.seq], self.encoded[run] = run, ref
        return ref

    def _read(self, spans: list[range], *types: str) -> dict[int, Event[Any]]:
        """Return, by seq, the events of `types` in `spans`."""
        found = (self.source.events.select(*types, start=span.start, stop=span.stop, frozen=False) for span in spans)
        return {event.seq: event for events in found for event in events}


def _spans(seqs: set[int]) -> list[range]:
    """Return the ranges that cover `seqs` and the short gaps between them."""
    spans: list[list[int]] = []
    for seq in sorted(seqs):
        if spans and seq - spans[-1][1] < _MAX_GAP:
            spans[-1][1] = seq + 1
        else:
            spans.append([seq, seq + 1])
    return [range(start, stop) for start, stop in spans]


def refs_in(tree: Any) -> Iterator[int]:
    """Yield each seq that a stored value refers to directly."""
    stack = [tree]
    while stack:
        tree = stack.pop()
        if isinstance(tree, dict):
            if type(seq := tree.get("$")) is int:
                yield seq
            else:
                stack += tree.values()
        elif isinstance(tree, list | tuple):
            stack += tree


def _needed_by(event: Event[Any]) -> Iterable[int]:
    if event.type == VALUE:
        return refs_in(event.data["value"])
    return [event.data["of"]] if event.type == OUTSIDE_HISTORY and "of" in event.data else []
