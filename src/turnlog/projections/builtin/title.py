"""`title`: the latest `session/title`, or else the start of the first prompt. A rewind does not change it."""

from typing import Any

import msgspec

from ...log.events import Event
from ..definition import Projection, View
from .preview import is_prompt, preview

_FROM_PROMPT = 60
_LONGEST = 500
_NO_TEXT, _INJECTED, _PROMPT = 1, 2, 3


class _State(msgspec.Struct, frozen=True, array_like=True, gc=False):
    given: str | None = None
    fallback: str | None = None
    rank: int = 0
    """How good the fallback's source is. A prompt beats injected text, which beats a message with no text."""


def _shown(state: _State) -> str | None:
    """Return the title. Injected text is never one, since end users see titles and must not see that text."""
    return state.given or (None if state.rank == _INJECTED else state.fallback)


title = Projection("title", state=_State, version=1, initial=_State(), view=View(str | None, _shown))


@title.on("session/title")
def _rename(state: _State, event: Event[Any]) -> _State:
    return _renamed(state, event.data["title"])


def _renamed(state: _State, given: str) -> _State:
    return _State(given.strip()[:_LONGEST] or None, state.fallback, state.rank)


def title_after(state: _State, given: str) -> str | None:
    """Return the view as it will be once the title `given` has been logged."""
    return _shown(_renamed(state, given))


def renamed_state(saved: msgspec.Raw, given: str) -> msgspec.Raw:
    """Return a saved state as it will be once the title `given` has been logged."""
    try:
        state = msgspec.json.decode(saved, type=_State)
    except msgspec.MsgspecError:
        state = _State()
    return msgspec.Raw(msgspec.json.encode(_renamed(state, given)))


@title.on("user/message")
def _fall_back(state: _State, event: Event[Any]) -> _State:
    if state.rank == _PROMPT:
        return state
    content = event.data["content"]
    text, rank = preview(content, _FROM_PROMPT), _PROMPT if is_prompt(event.data) else _INJECTED
    if not text:
        kind = next((block["type"] for block in content if block["type"] != "text"), "empty prompt")
        text, rank = f"({kind[:_FROM_PROMPT]})", _NO_TEXT
    return _State(state.given, text, rank) if rank > state.rank else state
