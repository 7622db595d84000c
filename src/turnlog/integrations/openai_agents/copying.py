"""Deep copies of items, which every read makes of the whole history.

Only containers need copying, so where they are is worked out once. That is several times quicker than
`deepcopy` or decoding JSON, and the strings are shared.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, TypeAlias

Kept: TypeAlias = tuple[Any, tuple[tuple[int, Any], ...] | None]
"""An item, and each container in it as (its holder's number, its key). None if it needs `deepcopy`."""


def keep(item: Any) -> Kept:
    if type(item) is not dict:
        return item, None
    containers: list[Any] = [item]
    places = []
    for number, holder in enumerate(containers):
        for key, value in holder.items() if type(holder) is dict else enumerate(holder):
            if (kind := type(value)) is dict or kind is list:
                containers.append(value)
                places.append((number, key))
            elif kind is tuple or kind is set:
                return item, None
    return item, tuple(places)


def copies(kept: Iterable[Kept]) -> list[Any]:
    items = []
    for item, places in kept:
        copy = deepcopy(item) if places is None else item.copy()
        if places:
            containers = [copy]
            for number, key in places:
                holder = containers[number]
                holder[key] = inner = holder[key].copy()
                containers.append(inner)
        items.append(copy)
    return items
