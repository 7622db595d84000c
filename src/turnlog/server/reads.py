"""The endpoints that change nothing. Each runs on a worker thread, and its docstring is its OpenAPI description."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict
from starlette.responses import Response

from ..log.errors import BlobNotFound, InvalidInput, SessionNotFound
from ..log.events import Event
from ..log.tokens import estimate_tokens
from ..sessions.read.views import SessionView, stored_log_of
from . import transcript, wire
from .access import ACTIONS
from .call import Call, as_of
from .finding import matching
from .narrowing import shows_blob
from .paging import take
from .styling import page_display
from .timeline import timeline as read_timeline

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MOST_RELATIVES = 50
_FIRST_WINDOW, _LAST_WINDOW, _MOST_SCANNED = 8, 4096, 200_000


def sessions(call: Call, given: wire.ListQuery) -> wire.Sessions:
    """List sessions, last updated first. It reads no log.

    With `q`, a page may be short or empty and still have a `nextCursor`.
    """
    if given.id is not None:
        row = call.row_of(given.id, given)
        return wire.Sessions([] if row is None else [row], None)
    rows = matching(call, given) if given.q else call.sessions(given, given.cursor)
    return wire.Sessions(list(rows), rows.next_cursor)


def search(call: Call, given: wire.SearchQuery) -> wire.Hits:
    """Search prompts, answers and tool traffic. Anything is a valid `q`."""
    hits = call.search(given.q, given, given.cursor, prefix=given.prefix)
    titles = {}
    for id in {hit.session_id for hit in hits}:
        with suppress(SessionNotFound):
            titles[id] = _title(call, call.view(id=id))
    shown = [wire.Hit(**asdict(hit), title=titles[hit.session_id]) for hit in hits if hit.session_id in titles]
    return wire.Hits(shown, hits.next_cursor)


def page(call: Call, given: wire.PageQuery) -> wire.TranscriptPage:
    """Return a page of the transcript: the last, the one `before` a seq, or the one `around` a seq."""
    whole = call.view()
    view = whole if given.at is None else as_of(whole, given.at)
    actions = [action for action in ACTIONS if call.access.allows(action)]
    manner = {"rewound": given.rewound, "styled": given.styled}
    if given.around is None:
        stop = _stop(view, given.before)
    elif given.before is None:
        stop = transcript.stop_after(view, given.around, given.messages // 2, **manner)
    else:
        raise InvalidInput("give `before` or `around`, but not both.")
    found = transcript.marked_page(view, stop, given.messages, reach=given.around, **manner)
    reply = wire.TranscriptPage(
        view.header,
        view.incarnation,
        not actions,
        actions,
        call.access.sees_internals,
        list(map(wire.WithKind, found.messages)),
        found.marks,
        found.next_before,
        stop,
        view.last_seq,
        stored_log_of(view).row.count - 1,
        [(span.start, span.stop) for span in reversed(found.rewound)],
        page_display(call, view, found) if given.styled else None,
    )
    if stop == view.seq and given.before is None:
        reply.values = call.store.projections.snapshot(view).values
        reply.stream = transcript.open_stream(view, styled=given.styled)
        reply.status, reply.tags = whole.status, whole.tags
    return reply


def history(call: Call, given: wire.HistoryQuery) -> wire.HistoryPage:
    """Return the history as the model sees it: its last messages, or those before position `stop`."""
    view = call.view(given.at)
    everything = view.derive_messages()
    stop = len(everything) if given.stop is None else min(given.stop, len(everything))
    messages = take(reversed(everything[:stop]), given.messages)[0][::-1]
    tokens = [estimate_tokens([message]) for message in messages]
    return wire.HistoryPage(
        list(map(wire.WithKind, messages)), tokens, stop - len(messages), len(everything), view.last_seq
    )


def events(call: Call, given: wire.EventsQuery) -> wire.EventsPage:
    """Return the last raw events, or those `before` a seq.

    Without chunks, a short page may still have older ones before it.
    """
    view = call.view(given.at)
    stop = _stop(view, given.before)
    floor = max(0, stop - _MOST_SCANNED)
    found, older = take(_newest_first(view, floor, stop, chunks=given.chunks), given.limit)
    return wire.EventsPage(found[::-1], (floor or None) if older is None else found[-1].seq, view.last_seq)


def timeline(call: Call, given: wire.TimelineQuery) -> wire.Timeline:
    """Return the model's and the tools' time in each turn, and the context's size at each message."""
    view = call.view(given.at)
    return read_timeline(view, _stop(view, given.before), given.messages)


def lineage(call: Call, given: wire.Nothing) -> wire.Lineage:
    """Return the sessions that this one descends from, and its children."""
    header = call.view().header
    ancestors: dict[str, wire.Relative] = {}
    with suppress(SessionNotFound):
        while len(ancestors) <= _MOST_RELATIVES:
            parent = header.parent_session
            if parent is None or parent == call.id or parent in ancestors:  # Ids that are reused can form a cycle.
                break
            view = call.view(id=parent)
            header = view.header
            ancestors[view.id] = wire.Relative(view.id, _title(call, view), header.inherited_event_count)
    rows = call.sessions(wire.ListFilter(limit=_MOST_RELATIVES, parent=call.id))
    children = [wire.Relative(row.id, row.values.get("title"), row.header.inherited_event_count) for row in rows]
    nearest = [*ancestors.values()][:_MOST_RELATIVES]
    return wire.Lineage(nearest[::-1], children, len(ancestors) > len(nearest), rows.next_cursor is not None)


def blob(call: Call, given: wire.BlobQuery) -> Response:
    """Return an image or a file of this session. It is a download, unless `type` is PNG, JPEG, GIF or WebP."""
    shown = given.type in _IMAGE_TYPES
    headers = {
        "Content-Security-Policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
        "Content-Disposition": "inline" if shown else "attachment",
    }
    view = call.view()
    if not call.access.sees_internals and not shows_blob(stored_log_of(view).entries_before(view.seq), call.hash):
        raise BlobNotFound(f"no prompt or answer of session {view.id!r} has an image or file with hash {call.hash!r}.")
    return Response(view.blob(call.hash), 200, headers, given.type if shown else "application/octet-stream")


def _newest_first(view: SessionView, start: int, stop: int, *, chunks: bool) -> Iterator[Event[Any]]:
    """Yield events backwards, a window at a time.

    The windows start small, since a few large events can fill a page, and grow, since a long stream may add nothing
    to it.
    """
    window = _FIRST_WINDOW
    while stop > start:
        first = max(start, stop - window)
        yield from reversed(list(view.events.select(start=first, stop=stop, chunks=chunks)))
        stop, window = first, min(2 * window, _LAST_WINDOW)


def _stop(view: SessionView, before: int | None) -> int:
    return view.seq if before is None else min(before, view.seq)


def _title(call: Call, view: SessionView) -> str | None:
    return call.store.projections.snapshot(view, ["title"]).values.get("title")
