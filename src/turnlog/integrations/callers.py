"""Reads the variables of the framework's functions that are calling an adapter.

This is for facts that a framework gives to no store and no hook. It changes nothing, and the caller must be right
without an answer, since another release of the framework may not have the same variables.
"""

import inspect
from collections.abc import Iterator
from types import FrameType


def frames_of(package: str, depth: int) -> Iterator[FrameType]:
    """Yield the frames of a package's functions among the nearest `depth` callers, innermost first."""
    frame = inspect.currentframe()
    for _ in range(depth):
        if frame is None or (frame := frame.f_back) is None:
            return
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            yield frame
