"""Finding the span that an earlier turn ran in."""

from ...log.event_types import TraceParent
from ...log.events import Selection
from .prefix import Prefix

_TURN_STARTS = Selection(frozenset(["turn/start"]))
_FIRST_WINDOW = 256


def latest_trace_parent(prefix: Prefix) -> TraceParent | None:
    """Return the `trace` of the log's latest `turn/start`, if it has one. The log is read from its end."""
    stop, window = prefix.count, _FIRST_WINDOW
    while stop > 0:
        start = max(stop - window, 0)
        if found := list(prefix.read(start, stop, _TURN_STARTS)):
            trace_parent: TraceParent | None = found[-1].data.get("trace")
            return trace_parent
        stop, window = start, 4 * window
    return None
