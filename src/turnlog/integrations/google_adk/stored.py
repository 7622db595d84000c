"""Reads what ADK stored in a log: its events, its state, and where the last write left off.

Each of ADK's events is in the field `adk` of its last message, or of a `google-adk/event` if it has no message. The
state is the sum of the `google-adk/state` events from `base` on, so reading it never needs the whole log.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from time import time_ns
from typing import Any, NamedTuple

import msgspec

from ...log.events import Event
from ...log.values import to_json
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import MESSAGE_TYPES
from ..lossless import pack, unpack
from ..redactions import REDACTED
from ..request_header import UNSEEN, log_header

FIELD = "adk"
EVENT, STATE = "google-adk/event", "google-adk/state"
PROPOSAL, RECEIPT = "google-adk/proposal", "google-adk/receipt"
_TYPES = (*MESSAGE_TYPES, EVENT, STATE, REDACTED)
_FIRST_SCAN = 16
_EVENT_COST = 64
"""What passing over one event costs a reader of the state, counted as if it were bytes."""
_SMALLEST_SPAN = 16 * 1024
_LARGEST_BASE = 32 * 1024 * 1024
"""A larger state might not fit in one event, so it stays a sum of changes."""


class Position(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a write left off. `id` and `time` are those of ADK's last event, and `base` is a seq.

    `running` has the ids of the calls that ADK is about to run or is running, as opposed to long-running ones.
    `header` is the seq of the latest request's header, if that was seen.
    """

    time: float
    base: int
    id: str | None = None
    turn: int = 0
    step: int = 0
    running: tuple[str, ...] = ()
    header: int | None = None


class Summary(NamedTuple):
    """The seq of the edit that put a summary into turnlog's history, and the span of ADK's time that it covers."""

    seq: int
    start: float
    end: float


class Entry(NamedTuple):
    """One of ADK's events as JSON, and the seqs of the events that hold it."""

    seqs: tuple[int, ...]
    time: float
    invocation: str
    json: bytes
    summary: Summary | None


class Head:
    """A log's position and state. A log that ADK has never written to has no position."""

    def __init__(self) -> None:
        self.position: Position | None = None
        self.size = 0
        self._values: dict[str, bytes] = {}
        self._bytes_since_base = 0
        self._header: tuple[int | None, Mapping[str, Any]] = None, UNSEEN

    def apply(self, event: Event[Any]) -> None:
        if event.type == STATE:
            if event.data["at"]["base"] == event.seq:
                self._values, self._bytes_since_base = {}, 0
            values = {key: msgspec.json.encode(value) for key, value in unpack(event.data["values"]).items()}
            self._values |= values
            self._bytes_since_base += sum(map(len, values.values()))
            self.size = sum(map(len, self._values.values()))
        if (position := position_in(event)) is not None:
            self.position = msgspec.convert(position, Position)
        elif event.type == REDACTED and self.position is not None:
            # It counts as a write, which makes stale every session object that may still hold the secret.
            self.position = msgspec.structs.replace(self.position, id=REDACTED, time=redaction_time(event))

    def state(self) -> dict[str, Any]:
        """Return a new copy of the state."""
        return {key: msgspec.json.decode(value) for key, value in self._values.items()}

    def save_header(self, session: Session, header: Mapping[str, Any], position: Position) -> Position:
        """Append a request's header if it has changed, and return the position after it."""
        if position.header != self._header[0]:
            self._header = position.header, UNSEEN if position.header is None else session.events[position.header].data
        seq, logged = session.seq, log_header(session, header, self._header[1])
        if session.seq > seq:
            self._header = seq if logged else None, logged
        return msgspec.structs.replace(position, header=self._header[0])

    def save(self, session: Session, values: Mapping[str, Any], position: Position) -> Position:
        """Append changes to the state, if there are any, and return the position after them.

        Once reading from `base` costs more than twice the state's size, the whole state is appended as a new base.
        """
        cost = self._bytes_since_base + (session.seq - position.base) * _EVENT_COST
        if cost > max(2 * self.size, _SMALLEST_SPAN) and self.size + len(to_json(values)) < _LARGEST_BASE:
            values, position = self.state() | dict(values), msgspec.structs.replace(position, base=session.seq)
        elif not values:
            return position
        session.append(STATE, state_data(values, position))
        return position


def state_data(values: Mapping[str, Any], position: Position) -> dict[str, Any]:
    return {"values": pack(dict(values)), "at": msgspec.to_builtins(position)}


def first_event(state: Mapping[str, Any], time: float) -> dict[str, Any]:
    """Return the event that starts a session's seed. `time` is ADK's, which a program can replace."""
    return {"type": STATE, "seq": 0, "time": time_ns() // 1_000_000, "data": state_data(state, Position(time, 0))}


def position_in(event: Event[Any]) -> Any:
    """Return the fields of the `Position` that an event holds, or None if it holds none."""
    return event.data["at"] if event.type == STATE else event.data.get(FIELD, {}).get("at")


def redaction_time(event: Event[Any]) -> float:
    """Return when a log was redacted, in seconds, as ADK gives its times."""
    milliseconds: int = event.data["at"]
    return milliseconds / 1000


def has_any(source: Session | SessionView, event_ids: Collection[str]) -> bool:
    """Return whether a log holds any of ADK's events that have these ids."""
    return any((position_in(event) or {}).get("id") in event_ids for event in newest_first(source, _TYPES))


def is_redacted_since(source: Session | SessionView, event_ids: Collection[str], last_update_time: float) -> bool:
    """Return whether a log has been redacted since a session object, with these events and this time, last saw it."""
    for event in newest_first(source, _TYPES):
        if event.type == REDACTED:
            return redaction_time(event) != last_update_time
        if (position_in(event) or {}).get("id") in event_ids:
            break
    return False


def read_head(source: Session | SessionView) -> Head:
    return _head_of(newest_first(source, _TYPES), lambda base: source.events.select(STATE, start=base))


def _head_of(newest: Iterable[Event[Any]], since: Callable[[int], Iterable[Event[Any]]]) -> Head:
    """Build a head from a log's events, `newest` first. `since` gives at least the changes of state from a seq on."""
    head, later = Head(), []
    for last in newest:
        if (position := position_in(last)) is not None:
            for event in since(position["base"]):
                if event.type == STATE and event.seq >= position["base"]:
                    head.apply(event)
            head.position = msgspec.convert(position, Position)
            break
        later.append(last)
    for event in reversed(later):
        head.apply(event)
    return head


def newest_first(source: Session | SessionView, types: Iterable[str]) -> Iterator[Event[Any]]:
    stop, size = source.seq, _FIRST_SCAN
    while stop:
        start = max(stop - size, 0)
        yield from reversed(list(source.events.select(*types, start=start, stop=stop)))
        stop, size = start, size * 4


class _Entries:
    """ADK's events, in the order in which they were appended."""

    def __init__(self) -> None:
        self.all: list[Entry] = []
        self.size = 0
        self._unclaimed: dict[int, Any] = {}

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if event.type in (STATE, REDACTED):
            return
        self._unclaimed[event.seq] = event.data.get("content", ())
        if (held := event.data.get(FIELD)) is not None:
            seqs = (*held.get("earlier", ()), event.seq)
            document = unpack(held["event"], [block for seq in seqs for block in self._unclaimed[seq]], blob)
            summary, json = Summary(*held["summary"]) if "summary" in held else None, msgspec.json.encode(document)
            entry = Entry(seqs, document["timestamp"], document["invocation_id"], json, summary)
            self.all.append(entry)
            self.size += len(entry.json)
            self._unclaimed = {}


class Stored:
    """The cached fold of one log. Each of its two parts is read at its first use, and is then kept up to date."""

    lazy = True
    types: tuple[str, ...] = _TYPES

    def __init__(self) -> None:
        self._head: Head | None = None
        self._entries: _Entries | None = None

    @property
    def size(self) -> int:
        return sum([part.size for part in (self._head, self._entries) if part is not None])

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if self._head is not None:
            self._head.apply(event)
        if self._entries is not None:
            self._entries.apply(event, blob)

    def head(self, source: Session | SessionView) -> Head:
        """Return the head. As with `entries`, this fold must have caught up with `source`."""
        if self._head is None:
            self._head = read_head(source)
        return self._head

    def entries(self, source: Session | SessionView) -> list[Entry]:
        """Return ADK's events. Reading them also yields the head, so a caller that needs both asks for these first."""
        if self._entries is None:
            entries, events = _Entries(), list(source.events.select(*_TYPES, frozen=False))
            for event in events:
                entries.apply(event, source.blob)
            self._entries, self._head = entries, self._head or _head_of(reversed(events), lambda _: events)
        return self._entries.all
