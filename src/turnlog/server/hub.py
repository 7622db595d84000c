"""The live feeds of sessions, on one event loop.

One query polls the length of every followed log. Each log has one channel, which reads, folds and encodes
new events once and hands the same bytes to all its followers. Those without internals share a second one.
A channel never waits for a follower. One that starts behind reads for itself, at its own pace, until it
meets the channel.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

import msgspec

from ..log.errors import SessionNotFound, TurnlogError
from ..log.values import to_json
from ..runtime.sync_async import twin
from ..sessions.read.views import SessionView, stored_log_of, waiting_title_of
from ..storage.lengths import lengths
from ..store.store import SessionStore, live_sessions_of
from . import wire
from .narrowing import narrow
from .tracker import Tracker

logger = logging.getLogger("turnlog")

MAX_BUFFER = 4 * 1024 * 1024
"""A follower is disconnected when more bytes than this wait to be sent to it."""
RETRY = b"retry: 500\n"
_POLL = 0.015
_NEAR = 2000
"""A follower joins its channel once it is at most this many events behind."""


def frame(value: object, seq: int | None = None) -> bytes:
    """Encode one server-sent event. JSON holds no line break, so stored text cannot end the event early."""
    return (b"" if seq is None else b"id: %d\n" % seq) + b"data: " + to_json(value) + b"\n\n"


class _Buffer:
    """A buffer queues the frames that wait for one follower, and closes itself when they pass `MAX_BUFFER`."""

    def __init__(self) -> None:
        self.frames: deque[bytes] = deque()
        self.size = 0
        self.cut = False
        self.ready = asyncio.Event()

    def put(self, frames: bytes) -> None:
        if self.size > MAX_BUFFER:
            self.close()
        elif frames and not self.cut:
            self.frames.append(frames)
            self.size += len(frames)
            self.ready.set()

    def take(self) -> bytes:
        frames = self.frames.popleft()
        self.size -= len(frames)
        return frames

    def close(self) -> None:
        self.cut = True
        self.frames.clear()
        self.ready.set()


class _Channel:
    """A channel reads one log's new events, and puts their frames in the buffer of each follower."""

    def __init__(self, log: int, tracker: Tracker) -> None:
        self.log, self.tracker = log, tracker
        self.count = self.length = tracker.count
        """`count` is how many events have been handed out, and `length` how many are known to be durable."""
        self.followers = 0
        self.buffers: set[_Buffer] = set()
        self.reading = self.ended = False

    async def read(self) -> None:
        try:
            while self.count < self.length and self.followers and not self.ended:
                frames = await _advance(self.tracker, self.length)
                self.count = self.tracker.count
                for buffer in self.buffers:
                    buffer.put(frames)
        except Exception as error:
            _report(error)
            self.end()
        finally:
            self.reading = False

    def end(self) -> None:
        """End every follower's feed.

        Waiting frames are dropped, since they may hold text that has just been redacted or deleted.
        """
        self.ended = True
        for buffer in self.buffers:
            buffer.close()


class Hub:
    """A hub holds the channels of one event loop, and polls for their logs' lengths."""

    def __init__(self, store: SessionStore) -> None:
        self._store = store
        self._channels: dict[tuple[str, bool], _Channel] = {}
        """Each channel, by its log's incarnation and by whether its followers see internals."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._polling = False

    async def follow(self, view: SessionView, after: int, *, internals: bool) -> AsyncGenerator[bytes]:
        """Yield the frames after seq `after`, until the follower is too slow or the log has a new incarnation."""
        key = (stored_log_of(view).incarnation, internals)
        channel, buffer = self._join(key, view), _Buffer()
        try:
            # The follower reads for itself until it is near the channel, and then fills the gap while frames queue.
            own, baseline = await self._begin(view, after, internals=internals)
            yield baseline
            while not channel.ended and not 0 <= channel.count - own.count <= _NEAR:
                if own.count > channel.count:
                    await asyncio.sleep(_POLL)
                else:
                    yield await _advance(own, channel.count)
            meeting = channel.count
            channel.buffers.add(buffer)
            while own.count < meeting and not channel.ended:
                yield await _advance(own, meeting)
            del own
            while not (buffer.cut or channel.ended):
                if buffer.frames:
                    yield buffer.take()
                else:
                    buffer.ready.clear()
                    await buffer.ready.wait()
        except TurnlogError as error:
            _report(error)
        finally:
            channel.buffers.discard(buffer)
            channel.followers -= 1
            if not channel.followers and self._channels.get(key) is channel:
                del self._channels[key]

    async def catch_up(self, view: SessionView, after: int, *, internals: bool) -> AsyncGenerator[bytes]:
        """Yield the frames from after seq `after` to the end of `view`, and wait for no more."""
        try:
            own, baseline = await self._begin(view, after, internals=internals)
            yield baseline
            while own.count < view.seq:
                yield await _advance(own, view.seq)
        except TurnlogError as error:
            _report(error)

    async def _begin(self, view: SessionView, after: int, *, internals: bool) -> tuple[Tracker, bytes]:
        """Return a tracker that stands just after seq `after`, and the first frame of a feed from there."""
        own = Tracker(live_sessions_of(self._store).registry, stored_log_of(view), after + 1, internals=internals)
        values = _raw(await twin(own.values)())
        if waiting_title_of(view) is not None:  # The page shows it already, though it is not in the log yet.
            renamed = await twin(self._store.projections.snapshot)(view, ["title"])
            values |= _raw({key: to_json(value) for key, value in renamed.values.items()})
        baseline = wire.Baseline(view.header, view.incarnation, after, values)
        return own, RETRY + frame(baseline if internals else narrow(baseline), after)

    def _join(self, key: tuple[str, bool], view: SessionView) -> _Channel:
        channel = self._channels.get(key)
        if channel is None or channel.ended:
            _, internals = key
            tracker = Tracker(
                live_sessions_of(self._store).registry, stored_log_of(view), view.seq, internals=internals
            )
            channel = self._channels[key] = _Channel(stored_log_of(view).row.log, tracker)
        channel.followers += 1
        if not self._polling:
            self._polling = True
            self._spawn(self._poll())
        return channel

    async def _poll(self) -> None:
        """Wake each channel whose log has grown, and end each whose log is gone or rewritten, while any are left."""
        try:
            while channels := dict(self._channels):
                try:
                    found = await twin(lengths)(
                        live_sessions_of(self._store).db, [each.log for each in channels.values()]
                    )
                except TurnlogError as error:
                    _report(error)
                    found = {}
                for key, channel in channels.items():
                    incarnation, _ = key
                    if incarnation not in found:
                        channel.end()
                        if self._channels.get(key) is channel:
                            del self._channels[key]
                    elif found[incarnation] > channel.length:
                        channel.length = found[incarnation]
                        if not channel.reading:
                            channel.reading = True
                            self._spawn(channel.read())
                await asyncio.sleep(_POLL)
        finally:
            self._polling = False

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # It outlives the request that started it, so it must not keep that request's context.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


@twin
def _advance(tracker: Tracker, stop: int) -> bytes:
    """Read a batch of the events before `stop`, and encode them and the values that they changed as frames."""
    events, changed = tracker.advance(stop)
    seq = tracker.count - 1
    frames = frame(wire.NewEvents([*map(msgspec.Raw, events)]), seq) if events else b""
    return frames + frame(wire.NewValues(seq, _raw(changed)), seq) if changed else frames


def _raw(values: dict[str, bytes]) -> dict[str, msgspec.Raw]:
    return {key: msgspec.Raw(value) for key, value in values.items()}


def _report(error: Exception) -> None:
    if not isinstance(error, SessionNotFound):
        logger.warning("a live feed was ended, and its clients may resume", exc_info=error)
