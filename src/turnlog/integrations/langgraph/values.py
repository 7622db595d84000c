"""Encodes any value of a graph's state as JSON that shares whatever has not changed.

Messages, long strings and large containers are events of their own, found again by content. A long list or dict is
cut into runs, and the list of its runs is cut in the same way. So a step that appends to a list of any length
stores a few references, and every checkpoint is whole without its parent.
"""

from collections.abc import Callable
from importlib import import_module
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...log.errors import InvalidInput
from ...log.values import to_json
from ...runtime.gc_pause import collector_paused
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..lossless import pack, unpack
from .convert import Spent
from .items import FIELD, Item, build_message
from .objects import fingerprint, from_plain, serialized_fingerprint, to_plain
from .references import OUTSIDE_HISTORY, VALUE, form_in, original_of, read_referred, refs_in, rest_in
from .value_cache import COUNTED, ValueCache

_RUN = 16
_LONG_STRING = 200
_LARGE = 1024
_MAX_DEPTH = 100
_AS_PACKED = frozenset([int, float, bool, type(None)])
_CONTAINERS = frozenset([list, tuple, dict])
_WRAPPERS = {
    "Send": ("langgraph.types", ("node", "arg", "timeout")),
    "Overwrite": ("langgraph.types", ("value",)),
    "_DeltaSnapshot": ("langgraph.checkpoint.serde.types", ("value",)),
}
"""LangGraph's own wrappers around state. Left to the serializer, each would hold a copy of every message."""


def is_wrapper(value: object, *names: str) -> bool:
    """Return whether `value` is one of LangGraph's wrappers with a class name in `names`."""
    cls = type(value)
    return cls.__name__ in names and cls.__module__ == _WRAPPERS[cls.__name__][0]


def unwrapped(value: Any) -> Any:
    """Return the value inside a delta channel's snapshot or an `Overwrite`, and any other value as it is."""
    return value.value if is_wrapper(value, "_DeltaSnapshot", "Overwrite") else value


class Encoder:
    """Encodes the values of one write, and appends the events that its results refer to."""

    def __init__(self, cache: ValueCache, session: Session) -> None:
        self.cache, self.session = cache, session
        self._identified: dict[int, tuple[object, list[Any], list[Item | None]]] = {}

    def identify(self, value: object) -> tuple[list[Any], list[Item | None]]:
        """Return the entries of a message or a list of them, and their items. `encode` will use the same ones."""
        if id(value) not in self._identified:
            entries = value.copy() if isinstance(value, list) else [value]
            self._identified[id(value)] = value, entries, self.cache.items_of(entries)
        return self._identified[id(value)][1:]

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str and len(value) < _LONG_STRING and value.isascii() and id(value) not in self._identified:
            return value
        if kind in _AS_PACKED:
            return pack(value)
        if depth > _MAX_DEPTH:
            raise InvalidInput(
                f"the state of thread {self.session.id!r} is nested more than {_MAX_DEPTH} levels deep, or is a "
                "cycle. Flatten it."
            )
        if id(value) in self._identified or isinstance(value[0] if kind is list and value else value, BaseMessage):
            entries, items = self.identify(value)
            if kind is list:
                return self._messages(entries, items, depth)
            if not isinstance(value, list) and items[0] is not None:
                return self.ref(items[0])
        if kind in (list, tuple, dict) and len(value) > _RUN:
            return self._long(value, depth)
        if kind in _CONTAINERS and (small := self._small(value, _LARGE, depth)) is not None:
            return small[0]
        if kind in (list, tuple, dict, str, bytes):
            return self._remembered(fingerprint(value), lambda: self._short(value, depth))
        if is_wrapper(value, *_WRAPPERS):
            fields = {name: getattr(value, name, None) for name in _WRAPPERS[kind.__name__][1]}
            return {"$": kind.__name__, "of": {n: self.encode(v, depth + 2) for n, v in fields.items()}}
        serialized = self.cache.serde.dumps_typed(value)
        return self._remembered(
            serialized_fingerprint(serialized), lambda: {"$": "object", "of": self.encode(to_plain(serialized), depth)}
        )

    def ref(self, item: Item) -> Any:
        """Return a reference to a message. If it is not in the history by now, it is stored outside it."""
        if item.seq is None:
            form: dict[str, Any] = (
                {"type": item.form.type, **item.form.data} if item.original is item else {"of": item.original.seq}
            )
            if item.original is item and (spent := Spent.of(item.form)) is not None:
                self.cache.to_count += [] if item.usage_counted else [spent]
                form[COUNTED] = True
            self.cache.add_item(
                self.session.append(OUTSIDE_HISTORY, {**form, FIELD: item.rest}), self.session.blob, item
            )
        return item.ref

    def _remembered(self, key: bytes | None, encode: Callable[[], Any], *, large: int = _LARGE) -> Any:
        """Return the JSON cached under `key`, or else call `encode`. A large result becomes an event of its own."""
        if key in self.cache.encoded:
            return self.cache.encoded[key]
        tree = encode()
        encoded = to_json(tree)
        if len(encoded) >= (_LONG_STRING if type(tree) is str else large):
            tree = self.cache.share(self.session, tree, encoded)
            if key is not None:
                self.cache.encoded[key] = tree
        return tree

    def _small(self, value: Any, room: int, depth: int) -> tuple[Any, int] | None:
        """Return a copy of a container that is its own JSON and fits in about `room` bytes, and the room left.

        Return None for any other. Most of a checkpoint is like this, and is not worth a fingerprint.
        """
        if len(value) > _RUN or depth > _MAX_DEPTH:
            return None
        is_dict, identified = type(value) is dict, self._identified
        copy: Any = value.copy() if is_dict else list(value)
        for key, item in copy.items() if is_dict else enumerate(copy):
            kind = type(item)
            if is_dict:
                if type(key) is not str or key == "$" or not key.isascii():
                    return None
                room -= len(key) + 3
            if kind is str and len(item) < _LONG_STRING and item.isascii() and id(item) not in identified:
                room -= len(item) + 3
            elif item is None or kind is bool or (kind is int and item.bit_length() < 64):
                room -= 8
            elif (
                kind in _CONTAINERS and id(item) not in identified and (inner := self._small(item, room - 3, depth + 1))
            ):
                copy[key], room = inner
            else:
                return None
            if room <= 0:
                return None
        return copy, room

    def _short(self, value: Any, depth: int) -> Any:
        """Encode a string, bytes or a short container in place."""
        if isinstance(value, str | bytes):
            return pack(value)
        if not isinstance(value, dict):
            return [self.encode(item, depth + 1) for item in value]
        if all(type(key) is str and key.isascii() and key != "$" for key in value):
            return {key: self.encode(item, depth + 1) for key, item in list(value.items())}
        return self._long(value, depth)

    def _long(self, value: Any, depth: int) -> Any:
        """Encode a list as shared runs of `_RUN` entries, and a dict as the list of its keys and values."""
        if isinstance(value, dict):
            flat = list(chain.from_iterable(list(value.items())))
            return {"$": "entries", "of": self._long(flat, depth + 1)}
        value = list(value)
        whole = len(value) - len(value) % _RUN
        runs = [self._run(value[at : at + _RUN], depth) for at in range(0, whole, _RUN)]
        return self._joined(runs, self._short(value[whole:], depth + 2))

    def _run(self, run: list[Any], depth: int) -> Any:
        key = fingerprint(run)
        return self._remembered(key, lambda: self._short(run, depth + 2), large=0)

    def _messages(self, entries: list[Any], items: list[Item | None], depth: int) -> Any:
        """Encode a list of messages as shared runs. A run that is stored already is found by its items."""

        def encode(start: int, stop: int) -> list[Any]:
            pairs = zip(entries[start:stop], items[start:stop], strict=True)
            return [self.encode(entry, depth + 3) if item is None else self.ref(item) for entry, item in pairs]

        full_runs = zip(*[iter(items)] * _RUN, strict=False)  # Tuples of `_RUN` items, without the remainder.
        runs = [
            stored or self._share(encode(n * _RUN, (n + 1) * _RUN))
            for n, stored in enumerate(map(self.cache.encoded.get, full_runs))
        ]
        return self._joined(runs, encode(len(runs) * _RUN, len(items)))

    def _joined(self, runs: list[Any], tail: list[Any]) -> Any:
        """Return the JSON that joins `runs` and `tail` into one list.

        Every `_RUN` runs are stored as one larger run, and so on, like the digits of a number. So fewer than `_RUN`
        of each size are left over.
        """
        parts = [tail]
        while runs:
            whole = len(runs) - len(runs) % _RUN
            parts[:0] = runs[whole:]
            runs = [self._share({"$": "join", "of": runs[at : at + _RUN]}) for at in range(0, whole, _RUN)]
        return {"$": "join", "of": parts} if len(parts) > 1 else tail

    def _share(self, tree: Any) -> Any:
        return self.cache.share(self.session, tree, to_json(tree))


def decode(cache: ValueCache, tree: Any, *, as_items: bool = False) -> Any:
    """Return a new copy of a stored value. With `as_items`, each message in it is its `Item`."""
    cache.load(refs_in(tree))
    nodes, runs, serde = cache.nodes, cache.runs, cache.serde

    def referred(seq: int) -> Any:
        if (run := runs.get(seq)) is not None:
            return list(run) if as_items else [item.build(serde) for item in run]
        if type(node := nodes[seq]) is not Item:
            return _decoded(node, referred, serde)
        return node if as_items else node.build(serde)

    with collector_paused():
        return _decoded(tree, referred, serde)


def decode_uncached(source: Session | SessionView, serde: SerializerProtocol, tree: Any) -> Any:
    """Return a stored value, read straight from the log. That takes half as long as caching it does."""

    def referred(seq: int) -> Any:
        event = events[seq]
        if event.type == VALUE:
            return _decoded(event.data["value"], referred, serde)
        holder = event if (original := original_of(event)) is None else events[original]
        return build_message(rest_in(event), form_in(holder).content, source.blob, serde)

    with collector_paused():
        events = read_referred(source, set(refs_in(tree)))
        value = _decoded(tree, referred, serde)
        events.clear()  # `referred` is in a cycle, so they would wait for the collector and add to its work.
        return value


def _decoded(tree: Any, referred: Callable[[int], Any], serde: SerializerProtocol) -> Any:
    """Return the value that `tree` encodes. `referred` gives the value of the event at a seq."""
    if not isinstance(tree, dict):
        return [_decoded(item, referred, serde) for item in tree] if isinstance(tree, (list, tuple)) else tree
    kind = tree.get("$")
    if type(kind) is int:
        return referred(kind)
    if kind is None:
        return {key: item if type(item) is str else _decoded(item, referred, serde) for key, item in tree.items()}
    if kind not in ("join", "entries", "object", *_WRAPPERS):
        return unpack(tree)
    inner = _decoded(tree["of"], referred, serde)
    if kind == "join":
        return list(chain.from_iterable(inner))
    if kind == "entries":
        return dict(zip(map(_hashable, inner[::2]), inner[1::2], strict=True))
    if kind == "object":
        return from_plain(serde, inner)
    return getattr(import_module(_WRAPPERS[kind][0]), kind)(**inner)


def _hashable(key: Any) -> Any:
    """Return a dict's key with its tuples restored. They were stored as lists."""
    return tuple(map(_hashable, key)) if type(key) is list else key
