"""A past request, from the log alone."""

from typing import Any, NamedTuple

from ..log.errors import InvalidInput
from ..runtime.sync_async import twin
from ..sessions.read.views import SessionView, open_state_of
from .anthropic.outgoing import MessagesEncoder
from .corrections import corrections_of
from .encoder import Origin
from .gemini.outgoing import GeminiEncoder
from .omissions import Omission
from .openai_chat.outgoing import ChatEncoder
from .openai_responses.outgoing import ResponsesEncoder
from .requesting import once

ENCODERS = {kind.provider: kind for kind in (ChatEncoder, ResponsesEncoder, MessagesEncoder, GeminiEncoder)}
_OWN_FIELDS = {"provider", "model", "tools", "settings", "options"}


class Rebuilt(NamedTuple):
    header: dict[str, Any]
    request: dict[str, Any]
    corrections: list[Omission]


def rebuild(view: SessionView) -> dict[str, Any]:
    """Return the request that `request` gave when the log stood as `view` shows it.

    For the one behind a reply, pass `store.read(id, at=reply.message.seq - 1)`.
    """
    if not isinstance(view, SessionView):
        raise InvalidInput(f"rebuild takes a view from store.read(), not a {type(view).__name__}.")
    if (found := _rebuilt(view)) is None:
        raise InvalidInput(f"turnlog.providers had built no request for session {view.id!r} by seq {view.last_seq}.")
    return found.request


def explain(view: SessionView) -> Rebuilt | None:
    """Return what `rebuild` does, with all that was changed in the history to make it, or None if there is none."""
    found = _rebuilt(view)
    if found is None or not found.header.keys() <= _OWN_FIELDS:  # Another program's header can name the same provider.
        return None
    found.corrections.extend(corrections_of(found.header, view.derive_messages(), found.request))
    return found


def _rebuilt(view: SessionView) -> Rebuilt | None:
    seq = open_state_of(view).request_header
    header = {} if seq is None else view.events[seq].data
    kind = ENCODERS.get(header.get("provider", ""))
    if kind is None or not header.get("model"):
        return None
    origin, changes, asking = Origin(view.blob, view.events), list[Omission](), open_state_of(view).in_step
    request = once(kind, header, view.derive_messages(), origin, changes, asking=asking, corrections=changes)
    return Rebuilt(header, request, changes)


arebuild = twin(rebuild)
