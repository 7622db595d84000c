"""Writes that wait for a checkpoint. LangGraph saves both in the background, in any order.

A write may overtake its own checkpoint. And a run with `durability="exit"` saves the delta writes of all its
steps at once, ahead of its only checkpoint. Neither kind means anything until that checkpoint is stored, so it
waits here and joins that commit. Messages then reach the log in the order of the conversation.
"""

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

_ABANDONED_AFTER = 600.0
"""Seconds. By then the checkpoint's own save has failed, and its run with it."""

Key: TypeAlias = tuple[str, str, str]


class TaskWrites(NamedTuple):
    task: str
    path: str
    writes: Sequence[tuple[str, Any]]

    @property
    def is_of_a_later_step(self) -> bool:
        """Than the checkpoint that it is stored on. LangGraph gives it a path that sorts after any task's."""
        return self.path.startswith("~~")


class EarlyWrites:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Key, tuple[float, list[TaskWrites]]] = {}

    def add(self, key: Key, writes: TaskWrites) -> None:
        now = time.monotonic()
        with self._lock:
            self._waiting.setdefault(key, (now, []))[1].append(writes)
            while now - self._waiting[oldest := next(iter(self._waiting))][0] > _ABANDONED_AFTER and oldest != key:
                del self._waiting[oldest]

    def take(self, key: Key) -> list[TaskWrites]:
        with self._lock:
            return self._waiting.pop(key, (0, []))[1]
