"""Reads the events that stored values refer to.

A stored value is JSON in which `{"$": seq}` stands for an earlier event: a message, or a `langgraph/value`.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from ...log.errors import CorruptLog
from ...log.events import Event
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import MESSAGE_TYPES
from .convert import EventForm
from .items import FIELD

VALUE = "langgraph/value"
OUTSIDE_HISTORY = "langgraph/message"
"""The event for a message that is not in the history, or that differs from one there only in its `rest`."""
IN_HISTORY = (*MESSAGE_TYPES, "history/replace")
_MAX_GAP = 256
"""Wanted events that are closer together than this are read as one range."""


def refs_in(tree: Any) -> list[int]:
    """Return each seq that a stored value refers to directly."""
    seqs, stack = [], [tree]
    while stack:
        tree = stack.pop()
        if isinstance(tree, dict):
            if type(seq := tree.get("$")) is int:
                seqs.append(seq)
            else:
                stack += tree.values()
        elif isinstance(tree, (list, tuple)):
            stack += tree
    return seqs


def read_referred(source: Session | SessionView, wanted: set[int], known: Container[int] = ()) -> dict[int, Event[Any]]:
    """Return, by seq, the `wanted` events and all that they refer to, apart from those that are `known`.

    Values and messages outside the history come first, a level at a time. They are stored apart from the history's
    messages, which can then be read in one go.
    """
    events: dict[int, Event[Any]] = {}
    read: dict[int, Event[Any]] = {}
    searched: set[int] = set()
    messages: set[int] = set()
    while wanted := {seq for seq in wanted if seq not in known and seq not in events}:
        # A value refers to what came shortly before it, so the next level seldom needs another read.
        spans = [range(max(span.start - _MAX_GAP, 0), span.stop) for span in _spans(wanted - searched)]
        read |= _read(source, spans, VALUE, OUTSIDE_HISTORY)
        searched.update(*spans)
        found = {seq: read[seq] for seq in wanted & read.keys()}
        events |= found
        messages |= wanted - found.keys()
        wanted = {needed for event in found.values() for needed in _needed_by(event)}
    read = _read(source, _spans(messages), *IN_HISTORY)
    if absent := messages - read.keys():
        raise CorruptLog(
            f"a checkpoint of thread {source.id!r} refers to seq {min(absent)}, which holds no value. "
            "Was the session edited, or copied with other seqs?"
        )
    return events | {seq: read[seq] for seq in messages}


def original_of(event: Event[Any]) -> int | None:
    """Return the seq of the event that holds a message's content, or None if its own event does."""
    return event.data.get("of") if event.type == OUTSIDE_HISTORY else None


def form_in(event: Event[Any]) -> EventForm:
    """Return the form of the message whose content an event holds. It is empty if the saver did not write it."""
    if FIELD not in event.data:
        return EventForm(event.type, {"content": ()})
    if event.type == "history/replace":
        return EventForm.from_history(event.data["messages"][0])
    return EventForm(event.data.get("type", event.type), event.data)


def rest_in(event: Event[Any]) -> Mapping[str, Any]:
    """Return all that the form of an event's message leaves out."""
    return event.data.get(FIELD) or {"value": None}


def _needed_by(event: Event[Any]) -> Iterable[int]:
    if event.type == VALUE:
        return refs_in(event.data["value"])
    return [] if (seq := original_of(event)) is None else [seq]


def _read(source: Session | SessionView, spans: list[range], *types: str) -> dict[int, Event[Any]]:
    """Return, by seq, the events of `types` in `spans`."""
    found = (source.events.select(*types, start=span.start, stop=span.stop, frozen=False) for span in spans)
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
