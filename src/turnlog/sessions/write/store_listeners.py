"""Whoever has asked to hear what a store's sessions do."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...log.errors import InvalidInput
from ...runtime.listeners import Listeners, Registration
from .observer import Observer


@dataclass
class StoreListeners:
    """The listeners that `store.on` has registered, by their notifications, and the store's observer."""

    created: Listeners = field(default_factory=lambda: Listeners("session/created"))
    event: Listeners = field(default_factory=lambda: Listeners("session/event"))
    flush: Listeners = field(default_factory=lambda: Listeners("session/flush", awaited=True))
    disposed: Listeners = field(default_factory=lambda: Listeners("session/disposed"))
    rewritten: Listeners = field(default_factory=lambda: Listeners("session/rewritten"))
    deleted: Listeners = field(default_factory=lambda: Listeners("session/deleted"))
    redacted: Listeners = field(default_factory=lambda: Listeners("store/redacted"))
    observer: Observer | None = None

    def add(self, name: str, listener: Callable[..., object]) -> Registration:
        """Register `listener` for the notification called `name`."""
        by_name = {each.name: each for each in vars(self).values() if isinstance(each, Listeners)}
        if not isinstance(name, str) or name not in by_name:
            raise InvalidInput(f"{name!r} is not one of {', '.join(by_name)}.")
        return by_name[name].add(listener)
