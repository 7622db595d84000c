"""The endpoints that stream. Each checks the request first, so that a bad one gets a status and not a stream."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from sse_starlette import EventSourceResponse
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from ..log.errors import SeqMismatch, TurnlogError
from ..runtime.sync_async import twin
from ..sessions.read.pages import SessionList, stored_row_of
from . import wire
from .call import Call
from .hub import RETRY, Hub, frame

logger = logging.getLogger("turnlog")

_LIST_POLL = 0.4
_STALLED_AFTER = 30.0
_AUTHORIZE_EVERY = 2.0
_AUTHORIZE_WITHIN = 5.0


class Feed:
    """A feed is a streaming reply. Its frames are made on the event loop, once the response starts."""

    def __init__(self, frames: Callable[[Hub], AsyncGenerator[bytes]]) -> None:
        self._frames = frames

    async def send(
        self, hub: Hub, is_allowed: Callable[[], Awaitable[bool]], scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Stream for as long as `is_allowed` keeps saying yes."""
        revoked = asyncio.create_task(_watch_access(is_allowed))
        try:
            with suppress(SendTimeoutError):
                frames = _until(revoked, self._frames(hub))
                await EventSourceResponse(frames, sep="\n", send_timeout=_STALLED_AFTER)(scope, receive, send)
        finally:
            revoked.cancel()


async def _watch_access(is_allowed: Callable[[], Awaitable[bool]]) -> None:
    """Return when access is gone. An error, or no answer, is not consent."""
    try:
        while True:
            await asyncio.sleep(_AUTHORIZE_EVERY)
            # Cancelling a call on a worker thread waits for that thread, so the timeout must not wait on the call.
            answer = asyncio.ensure_future(is_allowed())
            try:
                if not await asyncio.wait_for(asyncio.shield(answer), _AUTHORIZE_WITHIN):
                    return
            finally:
                answer.cancel()
    except Exception as error:
        logger.warning("a feed was ended, because it could not be authorized again: %r", error)


async def _until(revoked: asyncio.Task[None], frames: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Pass frames on until `revoked` is done, which also ends the wait for the next one."""
    waiting: asyncio.Timeout | None = None

    def stop_waiting(_: object) -> None:
        if waiting is not None:
            waiting.reschedule(0)

    revoked.add_done_callback(stop_waiting)
    async with aclosing(frames):
        while not revoked.done():
            try:
                async with asyncio.timeout(None) as waiting:
                    piece = await anext(frames)
            except (StopAsyncIteration, TimeoutError):
                return
            finally:
                waiting = None
            yield piece


def follow(call: Call, given: wire.FollowQuery) -> Feed:
    """Stream durable events and changed values, from now or after the seq in `Last-Event-ID` or else `after`.

    Each event's id is a seq. When the stream ends, connect again with the last one. With `once`, it ends at the
    log's present end, for a client that polls because it cannot spare a connection.
    """
    view = call.view()
    after = view.last_seq if given.after is None else given.after
    if after > view.last_seq:
        raise SeqMismatch(f"session {view.id!r} ends at seq {view.last_seq}, before {after}. Read its page again.")
    read = Hub.catch_up if given.once else Hub.follow
    return Feed(lambda hub: read(hub, view, after, internals=call.access.sees_internals))


def follow_list(call: Call, given: wire.ListFilter) -> Feed:
    """Stream the first page of the list, and then each change to it. A new connection gets the page again."""
    first = call.sessions(given)

    async def frames(hub: Hub) -> AsyncGenerator[bytes]:
        rows = first
        yield RETRY + await twin(lambda: frame(call.shown(wire.ListBaseline(list(first), first.next_cursor))))()
        while True:
            await asyncio.sleep(_LIST_POLL)
            try:
                rows, changes = await twin(_changes)(call, given, rows)
            except TurnlogError as error:
                logger.warning("a feed of the list was ended: %s", error)
                return
            if changes:
                yield changes

    return Feed(frames)


def _changes(call: Call, query: wire.ListFilter, old: SessionList) -> tuple[SessionList, bytes]:
    """Read the list again, and return it with the frame that says what changed, which is empty if nothing did."""
    new = call.sessions(query)
    before, after = _versions(old), _versions(new)
    if before == after and old.next_cursor == new.next_cursor:
        return new, b""
    changed = [row for row in new if before.get(row.id) != after[row.id]]
    removed = [id for id in before if id not in after]
    return new, frame(call.shown(wire.ListChanges(changed, new.next_cursor, removed, [*after])))


def _versions(rows: SessionList) -> dict[str, Any]:
    """Return a value for each row that changes whenever the row does.

    Its time would not do, since a redaction or a killed owner leaves that as it was.
    """
    return {row.id: (stored_row_of(row), row.status) for row in rows}
