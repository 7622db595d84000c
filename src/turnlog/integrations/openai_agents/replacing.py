"""Makes one commit of the SDK's clearing a session and then adding a summary to it.

Between the SDK and the store, a subclass or a wrapper may turn those two calls into any number of others. So from the
clearing on, they all work on a list in memory. That list is stored when the SDK's own call of `add_items` returns.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from ..callers import frames_of

_REPLACING = {
    "_replace_underlying_session_items": "output_items",
    "_restore_underlying_session_items": "previous_items",
}
"""These are the SDK's functions that clear a session and then add items, each with its variable for those items."""
_DEPTH = 32


class Replacement:
    """The `items` that are to replace a session's history. Only the SDK's task, and tasks that it starts, see them.

    Nothing tells a store when the SDK's next call ends. So until that call, this object stands in for the session
    that `compacting` wraps.
    """

    def __init__(self, session: object, compacting: Any, commit: Callable[[list[Any]], Awaitable[None]]) -> None:
        self.session, self.is_open = session, True
        self.items: list[Any] = []
        self._commit, self._compacting, self._wrapped = commit, compacting, compacting.underlying_session
        compacting.underlying_session = self
        _replacements.set((*_open_replacements(), self))

    async def add_items(self, items: list[Any]) -> None:
        """Pass the SDK's call on, and then store the outcome. If the call fails, the history stands."""
        self._compacting.underlying_session = self._wrapped
        try:
            await self._wrapped.add_items(items)
        finally:
            was_due, self.is_open = self in _open_replacements(), False
            _replacements.set(_open_replacements())
        if was_due:
            await self._commit(self.items)

    def __getattr__(self, name: str) -> Any:
        """Pass any other call on. The SDK's task makes one only if the clearing failed, and then the history stands."""
        if self in _open_replacements():
            self._compacting.underlying_session, self.is_open = self._wrapped, False
        return getattr(self._wrapped, name)


_replacements: ContextVar[tuple[Replacement, ...]] = ContextVar("turnlog_agents_replacements", default=())


def replacement_of(session: object) -> Replacement | None:
    """Return the replacement of `session`'s history that this task is part of, if there is one."""
    return next((each for each in _open_replacements() if each.session is session), None)


def compacting_caller() -> Any:
    """Return the SDK's compaction session if it is among the callers, and will add items after this clearing."""
    for frame in frames_of("agents", _DEPTH):
        if (name := _REPLACING.get(frame.f_code.co_name)) and frame.f_locals.get(name):
            return frame.f_locals.get("self")
    return None


def _open_replacements() -> tuple[Replacement, ...]:
    return tuple([each for each in _replacements.get() if each.is_open])
