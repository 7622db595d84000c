"""Lets the SDK's compaction put a summary in place of the last items, in one commit.

The SDK has a way to do that only for a store that it wraps directly, and whose methods it may go around. Otherwise it
clears the session and then adds the summary, which `replacing.py` deals with.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import all_or_nothing
from .history import History
from .saving import append_items

Origin: TypeAlias = tuple[str | None, int, Any]
"""An item with the log's incarnation and the seq that hold it, which tell it from an equal item that came later."""


@dataclass(frozen=True)
class Snapshot:
    """The last items of a history, with the fields that the SDK reads from the snapshots of its own stores.

    `replace_suffix(start, summary)` replaces `items[start:]`, or returns False if the history has changed since.
    """

    items: list[Any]
    complete: bool
    replace_suffix: Callable[[int, list[Any]], Awaitable[bool]]
    replacement_tail: None = None
    tail_id: None = None


def origins_of(source: Session | SessionView, history: History, count: int) -> list[Origin]:
    """Return the origins of the last `count` items, oldest first."""
    found: list[Origin] = []
    node = history.load(source, count).head
    while node is not None and len(found) < count:
        found += [(source.incarnation, node.seq, item) for item in reversed(node.items)]
        node = node.parent
    return found[:count][::-1]


def replace_last(
    session: Session, history: History, count: int, summary: list[Any], is_expired: Callable[[Any], bool] | None
) -> None:
    """Put `summary` in place of the last `count` items, and drop the expired items at the start of the history."""
    items = history.load(session).items(None)
    stop = len(items) - count
    expired = len(list(takewhile(is_expired, items[:stop]))) if is_expired else 0
    # A rewind can only go to the start of a message, so any items between there and `stop` are appended again.
    node, start, before = None if expired else history.head, len(items), 0
    while node is not None:
        start -= len(node.items)
        if 0 < start <= stop and node.undo is not None:
            before = node.undo
            break
        node = node.parent
    with all_or_nothing(session, session.seq):
        session.rewind(before=before)
        append_items(session, items[start if before else expired : stop] + summary)
