"""Handing out an encoder's messages, so that nothing done to them can reach another request.

A request gets plain copies. On a very long session copying would be nearly all of its cost, so there
the oldest messages are shared and read-only, and one is copied when it is reached by its index.
"""

from typing import Any, NoReturn

import msgspec

from ..log.values import FrozenDict
from .native import Json

COPIED = 1000


class Copier:
    def __init__(self) -> None:
        self._shared: list[Json] | None = None

    def copy(self, items: list[Json]) -> list[Json]:
        """`items` must start with those of the last call."""
        old = len(items) - COPIED
        if old <= 0 or self._shared is None:  # Sharing would not pay if this request is the only one.
            self._shared = []
            return _copy(items)  # type: ignore[no-any-return]
        for at in range(len(self._shared), old):
            items[at] = _read_only(items[at])  # One at a time, so that the garbage collector sees no growth.
            self._shared.append(items[at])
        messages = _Messages(self._shared)
        messages += _copy(items[old:])
        return messages


_copy = msgspec.to_builtins  # One pass in C: every dict and list is new, and the strings are shared.


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        f"messages before a request's last {COPIED} are shared with other requests. To change one, reach it by "
        "its index, as messages[i], which copies it; or change a copy.deepcopy() of the request."
    )


class _SharedDict(FrozenDict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _SharedList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _read_only(value: Any) -> Any:
    """It takes `value` over."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(item) is not str:
                value[key] = _read_only(item)
        return _SharedDict(value)
    return _SharedList(map(_read_only, value)) if kind is list else value


class _Messages(list[Any]):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        item = super().__getitem__(index)
        if type(item) is _SharedDict:
            item = self[index] = _copy(item)
        return item

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
