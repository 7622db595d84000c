"""What a reader is shown of a stretch of the log, finished on this side so that no client folds events."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from ..log.events import Event
from ..log.messages import Message
from ..log.vocabulary import CHUNK, MESSAGE_TYPES
from ..sessions.listing import Page, read_page
from ..sessions.views import SessionView
from .wire import StreamedBlock

_SHOWN: dict[str, tuple[str, ...]] = dict.fromkeys(MESSAGE_TYPES, ("source",)) | {
    "assistant/message": ("model", "usage"),
    "tool/call": ("callId",),
    "tool/deferred": ("callId",),
    "tool/result": ("callId", "error"),
    "turn/start": ("turn",),
    "turn/end": ("turn", "reason"),
    "step/retry": (),
    "session/redacted": (),
    "history/replace": ("start", "end", "messages", "reason", "tokenDelta"),
    "history/rewind": ("before",),
}


def marked_page(view: SessionView, stop: int, count: int, *, rewound: bool) -> tuple[Page, list[Event[Any]]]:
    """The last `count` messages before `stop`, and the marks among them. Pages that follow on share no mark."""
    page = read_page(view._stored, stop, count, rewound=rewound)
    start = page.next_before or 0
    spans = [(start, stop)] if rewound else list(_standing(view, start, stop))[::-1]
    events = (event for first, end in spans for event in view.events.select(*_SHOWN, start=first, stop=end))
    return page, [Event(e.type, e.seq, e.time, {k: e.data[k] for k in _SHOWN[e.type] if k in e.data}) for e in events]


def stop_after(view: SessionView, seq: int, count: int) -> int:
    """Where a page ends if it is to hold `count` messages after `seq`."""
    later = islice(view.events.select(*MESSAGE_TYPES, start=seq + 1), count, None)
    return next((event.seq for event in later), view.seq)


def open_stream(view: SessionView) -> list[StreamedBlock]:
    start = view._cursor.stream_start
    blocks: dict[int, list[Any]] = {}
    for chunk in () if start is None else view.events.select(CHUNK, start=start):
        blocks.setdefault(chunk.data["index"], []).append(chunk.data)
    return [
        StreamedBlock(index, chunks[0]["kind"], "".join([chunk["delta"] for chunk in chunks]), chunks[0].get("name"))
        for index, chunks in sorted(blocks.items())
    ]


def _standing(view: SessionView, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The spans of a range that no rewind has undone, newest first. It steps over the rest without reading it."""
    while stop > start:
        entries = takewhile(lambda entry: entry.seq >= start, view._stored.entries_before(stop))
        rewind = next((e for e in entries if not isinstance(e, Message) and e.type == "history/rewind"), None)
        yield start if rewind is None else rewind.seq, stop
        stop = start if rewind is None else rewind.data["before"]
