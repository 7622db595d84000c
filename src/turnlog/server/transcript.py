"""Pages of a transcript, put together on the server so that no client has to fold events.

A page holds messages, and *marks* for the events among them. What a rewind undid is left out unless it is asked for,
even if that rewind comes long after the page.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..log.event_types import CHUNK, MESSAGE_TYPES
from ..log.events import Event
from ..log.history import in_call_order
from ..log.messages import Message
from ..log.model_calls import rewound_spans
from ..sessions.read.views import SessionView, open_state_of, prefix_of, stored_log_of
from .display.colouring import Colourer
from .display.markdown import markdown
from .display.messages import markdown_size
from .marks import MARK_FIELDS, marks_of
from .paging import PAGE_BYTES, size_of
from .wire import MOST_ITEMS, StreamedBlock

_MARKDOWN_WEIGHT = 10
"""Parsing a character of Markdown takes as long as sending many, so it fills a styled page this much sooner."""
_MOST_STREAMED = 20_000
"""A reply in flight is parsed again and again, so its texts past this size stay plain until it is finished."""
_MOST_AWAITED = 100
"""A page goes on for at most this many messages, besides results, to reach a result that may never come."""


class MarkedPage(NamedTuple):
    """`rewound` has the seqs that stand undone, as far as they bear on the page or on what follows it."""

    messages: list[Message]
    marks: list[Event[Any]]
    next_before: int | None
    rewound: list[range]


def marked_page(
    view: SessionView, stop: int, count: int, *, rewound: bool, styled: bool = False, reach: int | None = None
) -> MarkedPage:
    """Return the last `count` messages before `stop`, and the marks among them. Adjacent pages share no mark.

    The page goes back at least to seq `reach`. A `styled` one also goes back to the call of its first result.
    """
    spans = rewound_spans(view.events.select("history/rewind", start=stop))
    messages: list[Message] = []
    size = start = 0
    for message in _backwards(view, stop, spans, rewound=rewound):
        is_full = len(messages) >= count or size > PAGE_BYTES
        if is_full and (reach is None or messages[-1].seq <= reach):
            lacks_call = styled and messages[-1].kind == "result" and size <= 4 * PAGE_BYTES
            if not lacks_call or len(messages) >= count + MOST_ITEMS:
                start = messages[-1].seq
                break
        messages.append(message)
        size += size_of(message) + (_MARKDOWN_WEIGHT * markdown_size(message) if styled else 0)
    events = _events(view, MARK_FIELDS, start, stop, [] if rewound else spans)
    marks = list(marks_of(view, events))
    return MarkedPage(in_call_order(reversed(messages)), marks, start or None, spans)


def stop_after(view: SessionView, seq: int, count: int, *, rewound: bool, styled: bool = False) -> int:
    """Return the seq at which a page should end to hold the message at `seq`, and `count` more.

    It does not end between a call and its result.
    """
    first = min(seq + 1, view.seq)
    spans = [] if rewound else rewound_spans(view.events.select("history/rewind", start=first))
    waiting = [call.id for call in prefix_of(view).open_state(first).calls]
    stops: list[int] = []
    size = 0
    for n, event in enumerate(_events(view, MESSAGE_TYPES, first, view.seq, spans)):
        if n >= count or size > PAGE_BYTES // 2:
            if not waiting:
                return event.seq
            stops += [] if event.type == "tool/result" else [event.seq]
            if len(stops) > _MOST_AWAITED:
                return stops[0]
        is_reply = event.type == "assistant/message"
        size += size_of(event) * (_MARKDOWN_WEIGHT if styled and is_reply else 1)
        if is_reply:
            waiting += [block["id"] for block in event.data["content"] if block["type"] == "tool-call"]
        elif event.type == "tool/result" and event.data["callId"] in waiting:
            waiting.remove(event.data["callId"])
    return view.seq


def open_stream(view: SessionView, *, styled: bool = False) -> list[StreamedBlock]:
    """Return the blocks so far of the reply that is still streaming at the end of `view`, if there is one."""
    start = open_state_of(view).stream_start
    blocks: dict[int, list[Any]] = {}
    for chunk in () if start is None else view.events.select(CHUNK, start=start):
        blocks.setdefault(chunk.data["index"], []).append(chunk.data)
    found, colourer, size = [], Colourer(_MOST_STREAMED), 0
    for index, chunks in sorted(blocks.items()):
        kind, text = chunks[0]["kind"], "".join([chunk["delta"] for chunk in chunks])
        size += len(text) if kind == "text" else 0
        nodes = markdown(text, colourer) if styled and kind == "text" and size <= _MOST_STREAMED else None
        found.append(StreamedBlock(index, kind, text, chunks[0].get("name"), nodes))
    return found


def _events(
    view: SessionView, types: Iterable[str], start: int, stop: int, skipped: list[range]
) -> Iterator[Event[Any]]:
    """Yield the events of `types` from `start` up to `stop`, but none in `skipped`, which has the latest span first."""
    for span in [*reversed(skipped), range(stop, stop)]:
        if start < (end := min(span.start, stop)):
            yield from view.events.select(*types, start=start, stop=end)
        start = max(start, span.stop)


def _backwards(view: SessionView, stop: int, spans: list[range], *, rewound: bool) -> Iterator[Message]:
    """Yield the messages before `stop`, newest first, and add to `spans` what each rewind among them undid.

    Unless `rewound`, what is undone is skipped without being read.
    """
    stored = stored_log_of(view)
    entries = stored.entries_before(stop if rewound or not spans else min(stop, spans[-1].start))
    while (entry := next(entries, None)) is not None:
        if isinstance(entry, Message):
            yield entry
        elif entry.type == "history/rewind" and (not spans or entry.seq < spans[-1].start):
            spans.append(range(min(entry.data["before"], entry.seq), entry.seq))
            if not rewound:
                entries = stored.entries_before(spans[-1].start)
