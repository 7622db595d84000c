"""When a commit also checkpoints, when it merges segments, and when it moves its session up the session list.

Each commit stores a small segment. The *tail* is the segments at the end of a log that may still be merged.
"""

import enum
import time
from dataclasses import dataclass

from ...log.open_state import OpenState
from ...storage.logs import Tail

MAX_BUFFERED = 512 * 1024 * 1024
SEAL_SIZE = 320 * 1024
"""The size, as `append` measures it, at which the tail becomes a finished segment: some 35 turns."""
_MOST_SEGMENTS = 256
_LARGEST_HEAD, _CALL_SIZE = 128 * 1024, 64
_WORTH_MERGING = 1024
_STREAMING_MICROSECONDS = 1_000_000
_BURST_MICROSECONDS = 10_000
_latest = 0
"""The time that `touch` last gave to any session of this process."""


@dataclass(frozen=True)
class CachePolicy:
    """How many events or seconds may pass between checkpoints.

    Projections are also checkpointed at creation, at the end of a turn and at close.
    """

    events: int
    seconds: float


class Merge(enum.Enum):
    """What a commit does with the tail's segments."""

    NONE = enum.auto()
    TIDY = enum.auto()
    """Merge the tail. It is still small, and will be merged again."""
    SEAL = enum.auto()
    """Merge the tail for good, and store the open state and the projections at its end."""


def next_tail(tail: Tail, stop: int, size: int, *, streaming: bool, closing: bool) -> tuple[Tail, Merge]:
    """Return the tail after a commit that adds `size` bytes and ends at seq `stop`, and what it should merge."""
    size, segments = tail.size + size, tail.segments + bool(size)
    # A stream that stays in one segment with its message has its text stored once.
    if size >= (4 * SEAL_SIZE if streaming else SEAL_SIZE):
        return Tail(stop), Merge.SEAL
    # Waiting for growth by half keeps the work linear for a session that is reopened for each request.
    worth_it = size - tail.merged_size > max(_WORTH_MERGING, tail.merged_size // 2)
    if segments >= _MOST_SEGMENTS or (closing and worth_it):
        return Tail(tail.start, size, 1, size), Merge.TIDY
    return Tail(tail.start, size, segments, tail.merged_size), Merge.NONE


def merges_at_close(tail: Tail, stop: int) -> bool:
    """Return whether closing a log that has this tail, and ends at seq `stop`, would merge it."""
    return next_tail(tail, stop, 0, streaming=False, closing=True)[1] is Merge.TIDY


def arguments_size(open_state: OpenState) -> int:
    """Return about how many bytes the calls of an open state take."""
    return sum([_CALL_SIZE + len(call.arguments) for call in open_state.calls + open_state.unknown])


def is_worth_storing(open_state: OpenState) -> bool:
    """Return whether a commit in the middle of a session stores its head. Without one, readers fold from a mark.

    A head repeats the arguments of every open call, so a reply with many large calls would be written again as each
    one runs. It is always stored for approvals and streams, which some jobs know of only from the head.
    """
    if arguments_size(open_state) <= _LARGEST_HEAD:
        return True
    return open_state.stream_start is not None or any(call.stage == "deferred" for call in open_state.calls)


def touch(last: int = 0) -> int:
    """Return the time of update for a session, in epoch microseconds. It is now, but never earlier than `last`."""
    global _latest
    _latest = touched = max(time.time_ns() // 1000, last)
    return touched


def is_stale(touched: int, *, only_chunks: bool) -> bool:
    """Return whether a commit should store a new time of update, which is in epoch microseconds and orders the list.

    Storing one rewrites up to three index pages, which is a third of a small commit. So it is left alone
    while a stream trickles in, and within a burst of commits that no other session has come between.
    """
    age = time.time_ns() // 1000 - touched
    if only_chunks:
        return age > _STREAMING_MICROSECONDS
    return age > _BURST_MICROSECONDS or touched != _latest
