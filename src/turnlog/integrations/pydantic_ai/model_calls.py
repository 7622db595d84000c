"""Finds the model of each call that a run pays for, including those of delegates and summarisers.

A capability hears only of its own agent's calls. But each call's tokens are added to the shared `RunUsage`, from a
function that holds the response. So that object is watched, and the model is read from that response.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_ai.usage import RequestUsage, RunUsage

from ..callers import frames_of
from ..usage import Spent
from .convert import counts_of
from .observed_usage import ObservedUsage, observe

_DEPTH = 6
_calls: dict[int, list[Spent]] = {}


class _WatchedUsage(ObservedUsage):
    """A run's total while it is watched. A copy or a pickle of it is an ordinary `RunUsage`."""

    def incr(self, incr_usage: RunUsage | RequestUsage) -> None:
        super().incr(incr_usage)
        if (calls := _calls.get(id(self))) is not None:
            calls.append(Spent(_model_that_used(incr_usage), Counter(counts_of(incr_usage))))


@contextmanager
def watching(total: RunUsage, calls: list[Spent]) -> Iterator[None]:
    """Append to `calls` each call that is added to `total` during the block."""
    if id(total) in _calls or not observe(total, _WatchedUsage):
        yield
        return
    _calls[id(total)] = calls
    try:
        yield
    finally:
        del _calls[id(total)]
        total.__class__ = RunUsage


def _model_that_used(used: RunUsage | RequestUsage) -> str | None:
    """Return the model of the response, or of the failed attempt, that has this very usage."""
    for frame in frames_of("pydantic_ai", _DEPTH):
        for value in frame.f_locals.values():
            fields = getattr(value, "__dict__", {})
            if fields.get("usage") is used and isinstance(name := fields.get("model_name"), str):
                return name
    return None
