"""Takes out what turnlog kept of a failed run, once that run is resumed and the SDK saves the same calls itself."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ...sessions.session import Session
from .convert import field, is_output
from .history import History

Edit: TypeAlias = tuple[int, list[Any]]
"""The seq of a message, and the items that are to stay in its place."""


def superseded_by(items: Sequence[Any], session: Session, history: History) -> list[Edit]:
    """Return the edits that remove the repairs which `items` repeat. Only those since the last prompt can be."""
    keys = {_key(item) for item in items if field(item, "call_id")}
    if not keys or any(map(_is_prompt, items)) or not history.load(session, 1).repairs:
        return []
    edits = []
    node = history.head
    while node is not None and (node.is_result or not any(map(_is_prompt, node.items))):
        if node.seq in history.repairs:
            if node.is_result:
                kept = [] if (history.repairs[node.seq], True) in keys else node.items
            else:
                kept = [item for item in node.items if _key(item) not in keys and item not in items]
            if len(kept) < len(node.items):
                edits.append((node.seq, kept))
        node = node.parent
    return edits


def _key(item: Any) -> tuple[str, bool]:
    return field(item, "call_id"), is_output(item)


def _is_prompt(item: Any) -> bool:
    return field(item, "role") == "user"
