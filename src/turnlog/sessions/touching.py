"""When a session was last updated, in epoch microseconds. That orders the list.

Storing a new time rewrites up to three index pages, which is a third of a small commit. So it is left
alone while a stream trickles in, and within a burst of commits that no other session has come between.
"""

import time

_WHILE_STREAMING = 1_000_000
_BURST = 10_000
_latest = 0


def touch(last: int = 0) -> int:
    """A time for a session that is being updated now. It never goes back."""
    global _latest
    _latest = touched = max(time.time_ns() // 1000, last)
    return touched


def is_stale(touched: int, *, only_chunks: bool) -> bool:
    age = time.time_ns() // 1000 - touched
    return age > _WHILE_STREAMING if only_chunks else age > _BURST or touched != _latest
