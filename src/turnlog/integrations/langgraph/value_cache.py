"""Caches the stored messages and values of one thread, by seq and by content.

Whatever is in the cache has all that it refers to there as well.
"""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...log.events import Event
from ...log.values import to_json
from ...runtime.gc_pause import collector_paused
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from .convert import Spent, form_of
from .items import FIELD, STANDARD, Item, as_message, fingerprint_of, rest_of
from .model_calls import ModelCalls
from .references import OUTSIDE_HISTORY, VALUE, form_in, original_of, read_referred, rest_in

COUNTED = "counted"
"""This field marks a reply outside the history whose usage has been recorded."""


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
        data, rest = event.data, rest_in(event)
        original = None if (seq := original_of(event)) is None else self.nodes[seq]
        form = form_in(event) if original is None else original.form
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
        """Read these events and all that they refer to."""
        if missing := {seq for seq in seqs if seq not in self.nodes}:
            with collector_paused():
                for _, event in sorted(read_referred(self.source, missing, self.nodes).items()):
                    if event.type == VALUE:
                        self._add_value(event, to_json(event.data["value"]))
                    else:
                        self.add_item(event, self.source.blob)

    def _add_value(self, event: Event[Any], encoded: bytes) -> dict[str, int]:
        value = self.nodes[event.seq] = event.data["value"]
        self.size += len(encoded)
        ref = self._values.setdefault(sha256(encoded).digest(), {"$": event.seq})
        if isinstance(value, list | tuple):
            run: Any = tuple([self.nodes.get(part.get("$", -1)) if isinstance(part, dict) else None for part in value])
            if all(type(node) is Item for node in run):
                self.runs[event.seq], self.encoded[run] = run, ref
        return ref
