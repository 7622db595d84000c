"""This module defines events, and the selections with which a reader asks for only some of them."""

import time
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from .errors import InvalidEvent
from .event_types import CHUNK
from .payloads import PAYLOAD_CLASSES
from .values import decode_frozen

P_co = TypeVar("P_co", covariant=True)


class Event(msgspec.Struct, Generic[P_co], frozen=True, gc=False):
    """An event is one record in a log. `time` is in epoch milliseconds, and `data` is deeply read-only JSON."""

    type: str
    seq: int
    time: int
    data: Any

    @property
    def payload(self) -> P_co:
        """Return `data` as an instance of its type's `Payload` class, or as it is if the type has no class."""
        return typed_payload(self.type, self.data)  # type: ignore[no-any-return]


def typed_payload(event_type: str, data: Any) -> Any:
    """Convert `data` to its type's `Payload` class, if there is one. Raise `InvalidEvent` if it does not fit."""
    cls = PAYLOAD_CLASSES.get(event_type)
    if cls is None:
        return data
    try:
        return msgspec.convert(data, cls, dec_hook=decode_frozen)
    except msgspec.ValidationError as error:
        raise InvalidEvent(f"the data of a {event_type!r} event does not fit {cls.__name__}: {error}.") from None


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Selection(NamedTuple):
    """A selection names the events that a reader needs.

    `types=None` means every type. With `first_chunks`, the reader needs a block's chunks only up to the first that
    is not empty. A reader never gets other types, but may get more chunks than it needs. Without `frozen`, an
    event's data may be plain dicts and lists, which are quicker to decode.
    """

    types: frozenset[str] | None = None
    first_chunks: bool = False
    frozen: bool = True

    def includes(self, event_type: str) -> bool:
        return self.types is None or event_type in self.types

    @classmethod
    def union(cls, selections: Iterable["Selection"]) -> "Selection":
        """Return the smallest selection that gives each of these readers what it needs."""
        parts = list(selections)
        if any(part.types is None for part in parts):
            return EVERYTHING
        types = frozenset[str]().union(*(part.types or () for part in parts))
        return cls(types, all(part.first_chunks for part in parts if part.includes(CHUNK)))


EVERYTHING = Selection()
