"""Makes one commit of the SDK's clearing a session and then adding a summary to it.

Between the SDK and the store, a subclass or a wrapper may turn those two calls into any number of others. So from the
clearing on, they all work on a list in memory. That list is stored when the SDK's own call of `add_items` returns.
Until then the adapter that was cleared reads from it, as the SDK expects, and every other reads the old history.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

from ..callers import frames_of

_RESTORING = "_restore_underlying_session_items"
_REPLACING = {"_replace_underlying_session_items": "output_items", _RESTORING: "previous_items"}
"""These are the SDK's functions that clear a session and then add items, each with its variable for those items."""
_DEPTH = 32


class Replacement:
    """The `items` that are to replace the history `cleared`. Only the SDK's task and those it starts add to them.

    Nothing tells a store when the SDK's next call ends. So until that call, this object stands in for the session
    that the SDK's compaction wraps. `caller` is the SDK's frame that cleared it.
    """

    def __init__(
        self, session: object, caller: FrameType, cleared: list[Any], commit: Callable[["Replacement"], Awaitable[None]]
    ) -> None:
        self.session, self.is_open = session, True
        self.items: list[Any] = []
        self._cleared, self._commit = cleared, commit
        self._is_restoring = caller.f_code.co_name == _RESTORING
        self._compacting = caller.f_locals["self"]
        self._wrapped, self._compacting.underlying_session = self._compacting.underlying_session, self
        self._tasks: list[asyncio.Task[Any]] = []
        self._close_with_this_task()
        _replacements.set((*_open_replacements(), self))

    @property
    def has_this_task(self) -> bool:
        """Return whether the calling task's writes go into `items`."""
        return self in _open_replacements()

    def outcome(self, stored: list[Any]) -> list[Any]:
        """Return what is to take the place of the `stored` history. What others have added to it meanwhile is kept."""
        count = len(self._cleared)
        return self.items + (stored[count:] if stored[:count] == self._cleared else [])

    async def add_items(self, items: list[Any]) -> None:
        """Pass the SDK's call on, and then store the outcome.

        If adding a summary fails, nothing is stored. The SDK then tries to restore the history, and takes whatever
        comes of that as final.
        """
        if not self.has_this_task:
            await self._wrapped.add_items(items)
            return
        self._compacting.underlying_session = self._wrapped
        is_due = self._is_restoring
        try:
            await self._wrapped.add_items(items)
            is_due = True
        finally:
            self._close()
            if is_due:
                await self._commit(self)

    def __getattr__(self, name: str) -> Any:
        """Pass any other call on. If the clearing failed, the SDK makes some from a new task, and may add nothing."""
        if self.has_this_task:
            self._close_with_this_task()
        return getattr(self._wrapped, name)

    def _close_with_this_task(self) -> None:
        if (task := asyncio.current_task()) is not None:
            self._tasks.append(task)
            task.add_done_callback(self._close)

    def _close(self, ended: object = None) -> None:
        self.is_open, self._compacting.underlying_session = False, self._wrapped
        _replacements.set(_open_replacements())
        for task in self._tasks:
            task.remove_done_callback(self._close)


_replacements: ContextVar[tuple[Replacement, ...]] = ContextVar("turnlog_agents_replacements", default=())


def replacement_of(session: object) -> Replacement | None:
    """Return the replacement of `session`'s history that this task is part of, if there is one."""
    return next((each for each in _open_replacements() if each.session is session), None)


def compacting_caller() -> FrameType | None:
    """Return the frame of the SDK's compaction if it is among the callers, and will add items after this clearing."""
    for frame in frames_of("agents", _DEPTH):
        if (name := _REPLACING.get(frame.f_code.co_name)) and frame.f_locals.get(name):
            return frame
    return None


def _open_replacements() -> tuple[Replacement, ...]:
    return tuple([each for each in _replacements.get() if each.is_open])
