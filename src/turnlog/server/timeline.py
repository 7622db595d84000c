"""The timeline: how long each turn's steps and tools took, and how the context grew, over part of a log."""

from collections.abc import Iterable
from typing import Any

from ..log.event_types import EDIT_TYPES, HISTORY_TYPES
from ..log.events import Event
from ..projections.builtin import BUILTIN_PROJECTIONS
from ..projections.cells import Cells
from ..projections.fold import Routes
from ..sessions.read.views import SessionView, open_state_of, prefix_of, stored_log_of
from .call import as_of
from .paging import PAGE_BYTES, take
from .wire import ContextSize, Span, Timeline, TurnTimes

_TYPES = HISTORY_TYPES | {"turn/start", "turn/end", "step/start", "step/retry", "step/end", "tool/call"}
_MOST_READ = 8 * PAGE_BYTES
_CONTEXT = next(projection for projection in BUILTIN_PROJECTIONS if projection.key == "context")


def timeline(view: SessionView, stop: int, messages: int) -> Timeline:
    """Return the timeline of about the last `messages` messages before seq `stop`.

    Rewound ones count too, since their time was spent all the same.
    """
    _, older = take(stored_log_of(view).entries_before(stop), messages, _MOST_READ)
    start = 0 if older is None else older.seq + 1
    events = list(view.events.select(*_TYPES, start=start, stop=stop))
    before = as_of(view, start - 1)
    # A turn that is cut off at the start is left to the page before, unless it is most of this one.
    first = next((n for n, event in enumerate(events) if event.type == "turn/start"), None)
    if older is not None and first is not None and first <= len(events) // 2:
        turns, start = _turns(events[first:], None), events[first].seq
    else:
        turns = _turns(events, open_state_of(before).turn if open_state_of(before).in_turn else None)
    if turns and turns[-1].reason is None and stop < view.seq:
        turns[-1].partial = True
    sizes = [size for size in _context(before, events) if size.seq >= start]
    return Timeline(turns, sizes, start or None, view.last_seq)


def _turns(events: list[Event[Any]], open_turn: int | None) -> list[TurnTimes]:
    """Group the events into turns with their spans. `open_turn` is the turn that was open before the first."""

    def begin(number: int, event: Event[Any], *, partial: bool = False) -> list[TurnTimes]:
        return [TurnTimes(number, event.seq, event.time, event.time, None, [], partial)]

    turns = begin(open_turn, events[0], partial=True) if open_turn is not None and events else []
    step: Event[Any] | None = None
    calls: dict[str, Event[Any]] = {}
    for event in events:
        data = event.data
        if event.type == "turn/start":
            turns += begin(data["turn"], event)
            step, calls = None, {}
        if not turns or turns[-1].reason is not None:
            continue
        turn = turns[-1]
        turn.end = max(turn.end, event.time)
        if event.type == "step/start":
            step = event
        elif event.type == "tool/call":
            calls[data["callId"]], step = event, None
        elif event.type in ("step/retry", "step/end") and step is not None:
            if step.type == "step/start" or event.time > step.time:
                turn.spans.append(_span("model", data.get("model"), step, event, failed=True))
            step = event if event.type == "step/retry" else None
        elif event.type == "assistant/message" and step is not None:
            turn.spans.append(_span("model", data.get("model"), step, event, failed=False))
            step = None
        elif event.type == "tool/result" and (call := calls.pop(data["callId"], None)):
            turn.spans.append(_span("tool", call.data["name"], call, event, data.get("isError")))
        elif event.type == "turn/end":
            turn.reason = data["reason"]["kind"]
    return turns


def _span(kind: Any, name: str | None, first: Event[Any], last: Event[Any], failed: bool | None) -> Span:
    return Span(kind, name, last.seq, first.time, max(first.time, last.time), bool(failed))


def _context(before: SessionView, events: list[Event[Any]]) -> Iterable[ContextSize]:
    """Yield the context's size after each event that changes the history, starting from the view `before`."""
    (cell,) = Cells(prefix_of(before)).current([_CONTEXT])
    routes = Routes([cell])
    for event in events:
        if event.type in HISTORY_TYPES:
            routes.apply(event)
            yield ContextSize(event.seq, cell.state, event.type in EDIT_TYPES)
