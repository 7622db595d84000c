"""Appends the SDK's items to a session, and takes the last one back."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from ...log.messages import as_replacement
from ...sessions.session import Session
from ..appender import Appender, pass_over
from .convert import Group, field, groups_of
from .history import History


def append_items(session: Session, items: Sequence[Any]) -> None:
    appender = Appender(session)
    for group in groups_of(items):
        appender.append(group.type, group.packed())
    appender.finish()


def pop(session: Session, history: History, validate: Callable[[Any], None] | None) -> Any:
    """Take the last item out of the history and return it, or return None if there is none.

    A rewind is used where it removes exactly that item, since the transcript then drops the message too. Otherwise
    the message is replaced by one without the item. If `validate` raises for the item, nothing changes.
    """
    node = history.load(session, 1).head
    while node is not None and not node.items:
        node = node.parent
    if node is None:
        return None
    *kept, popped = deepcopy(node.items)
    if validate is not None:
        validate(popped)
    if not kept and node.undo is not None:
        session.rewind(before=node.undo)
        return popped
    # Messages that one edit brought share its seq, so they are replaced together.
    while node.parent is not None and node.parent.seq == node.seq:
        node = node.parent
        kept[:0] = node.items
    with session.together():
        replace_items(session, node.seq, kept)
        if any(call.id == field(popped, "call_id") for call in session.pending_calls):
            pass_over(session, popped["call_id"])
    return popped


def replace_items(session: Session, seq: int, items: Sequence[Any]) -> None:
    """Put `items` in place of the messages that have this seq."""
    session.replace(seq, seq, [_replacement(group) for group in groups_of(items)])


def _replacement(group: Group) -> dict[str, Any]:
    return Group(group.type, as_replacement(group.type, group.data), group.items).packed()
