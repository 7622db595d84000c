"""These helpers count work, so that a test can show how a cost grows without timing anything."""

import sys
from collections.abc import Callable
from typing import Any

import turnlog

_STEPS_PER_CALL = 10


def lines_run(work: Callable[[], object]) -> int:
    """Return how many lines of Python `work` runs in this thread."""
    lines, before = 0, sys.gettrace()

    def trace(*_: Any) -> Any:
        nonlocal lines
        lines += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def sqlite_steps(store: turnlog.SessionStore, work: Callable[[], object]) -> int:
    """Return about how many instructions SQLite runs during `work`. The store must be in memory."""
    calls: list[None] = []
    connection = store._db._connection
    connection.set_progress_handler(lambda: calls.append(None), _STEPS_PER_CALL)
    try:
        work()
    finally:
        connection.set_progress_handler(None, 0)
    return len(calls) * _STEPS_PER_CALL
