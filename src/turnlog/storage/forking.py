"""Surviving `os.fork`, which pre-fork servers and `multiprocessing` call.

A child must not use its parent's connections, locks or buffers. Participants go quiet before a fork,
and the child's copies start afresh.
"""

import os
import threading
import weakref
from typing import Protocol


class Participant(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self, *, child: bool) -> None: ...


_participants: "weakref.WeakSet[Participant]" = weakref.WeakSet()
_paused: list[Participant] = []
_lock = threading.Lock()


def take_part(participant: Participant) -> None:
    with _lock:
        _participants.add(participant)


def _before() -> None:
    _lock.acquire()
    for participant in list(_participants):
        participant.before_fork()
        _paused.append(participant)


def _after(*, child: bool) -> None:
    while _paused:
        _paused.pop().after_fork(child=child)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(child=False), after_in_child=lambda: _after(child=True)
    )
