"""Counts the tokens of replies and summaries that were not stored, because their run had been overtaken."""

from collections.abc import Sequence
from weakref import WeakValueDictionary

from google.adk.events import Event

from ...sessions.session import Session
from ..usage import log_usage
from .convert import Draft
from .stored import has_any

_counted: WeakValueDictionary[tuple[str, str], Event] = WeakValueDictionary()
"""This holds the refused events by their log's id and their own, for as long as a caller could append them again."""


def log_refused(session: Session, drafts: Sequence[Draft]) -> None:
    """Log the tokens of refused events, except those of an event that an earlier attempt did store."""
    for draft in drafts:
        if "usage" in draft.spent and not has_any(session, {draft.event.id}):
            log_usage(session, draft.spent["usage"], draft.spent.get("model"))


def note_counted(log_id: str, drafts: Sequence[Draft]) -> None:
    _counted.update({(log_id, draft.event.id): draft.event for draft in drafts})


def without_counted(log_id: str, draft: Draft) -> Draft:
    """Return a draft without its tokens if they were logged when it was refused."""
    if (log_id, draft.event.id) not in _counted:
        return draft
    return draft._replace(spent={name: value for name, value in draft.spent.items() if name != "usage"})
