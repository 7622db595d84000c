"""Copies the values that wait for a commit.

LangGraph hands a saver its live lists, dicts and sets. A join, a reducer or a node may then change them in place,
which would put a later step's values into an earlier checkpoint.

Of a list of messages only the last is copied, which is the one that nodes edit. To copy them all would cost more than
a shared commit saves.
"""

import copy
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

from .values import is_wrapper

T = TypeVar("T")

_MAX_ENTRIES = 1000
"""Copying more entries than this would cost more than a shared commit saves."""
_KEPT = frozenset([str, bytes, int, float, bool, type(None)])


def snapshot(value: T) -> T | None:
    """Return a copy of plain data that shares only messages, or None if it is large or holds other objects."""
    try:
        copied: T = _Copier().copy(value)
    except (_NotCopied, RecursionError):
        return None
    return copied


class _NotCopied(Exception):
    """A value is too large to copy, or is not plain data."""


class _Copier:
    """Copies one value. Each container is copied before it is walked, since another thread may be changing it."""

    def __init__(self) -> None:
        self._room = _MAX_ENTRIES

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            entries = value.copy()
            return dict(zip(entries, self._each(list(entries.values())), strict=True))
        if kind is list:
            items = value.copy()
            if items and all(issubclass(each, BaseMessage) for each in set(map(type, items))):
                return [*items[:-1], self._message(items[-1])]
            return self._each(items)
        if kind in (tuple, set):
            return kind(self._each(list(value)))
        if kind in _KEPT:
            return value
        if isinstance(value, BaseMessage):
            return self._message(value)
        if is_wrapper(value, "Send"):
            send = copy.copy(value)
            send.arg = self.copy(value.arg)
            return send
        raise _NotCopied

    def _message(self, message: BaseMessage) -> BaseMessage:
        if message.id is None:  # The reducer is about to set its id in place.
            return message
        new = message.model_copy()
        vars(new).update(_Copier().copy(vars(message)))  # Its own copier leaves this one's room to the other values.
        return new

    def _each(self, entries: list[Any]) -> list[Any]:
        if _KEPT.issuperset(map(type, entries)):
            return entries
        self._room -= len(entries)
        if self._room < 0:
            raise _NotCopied
        return list(map(self.copy, entries))
