"""The `google-adk` projection, which puts a log's state on its row of the list, so that ADK's list reads no log.

Every caller of `store.list` loads that row, so a large state is left off it, and is read from the log.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from ...log.events import Event
from ...projections.definition import Projection, View
from ...sessions.read.pages import SessionRow
from ..appender import MESSAGE_TYPES
from ..lossless import unpack
from ..redactions import REDACTED
from .stored import EVENT, PROPOSAL, STATE, position_in, redaction_time

_LARGEST_STATE = 2048


class Listed(msgspec.Struct, frozen=True, gc=False):
    """The time of the last update, and the state as JSON."""

    time: float
    state: str


class _State(msgspec.Struct, frozen=True, array_like=True, gc=False):
    time: float = 0.0
    state: str | None = None
    """This is None if the state is too large, or if ADK has never written to the log."""
    has_proposal: bool = False


def _view(folded: _State) -> Listed | None:
    return None if folded.state is None or folded.has_proposal else Listed(folded.time, folded.state)


column = Projection("google-adk", state=_State, version=1, initial=_State(), view=View(Listed | None, _view))


@column.on(*MESSAGE_TYPES, EVENT)
def _note_time(folded: _State, event: Event[Any]) -> _State:
    position = position_in(event)
    return folded if position is None else replace(folded, time=position["time"])


@column.on(REDACTED)
def _note_redaction(folded: _State, event: Event[Any]) -> _State:
    return folded if folded.state is None else replace(folded, time=redaction_time(event))


@column.on(PROPOSAL)
def _note_proposal(folded: _State, event: Event[Any]) -> _State:
    return replace(folded, has_proposal=True)


@column.on(STATE)
def _change_state(folded: _State, event: Event[Any]) -> _State:
    position = event.data["at"]
    before = "{}" if position["base"] == event.seq else folded.state
    if before is None:
        return _State(position["time"])
    state = msgspec.json.encode(msgspec.json.decode(before) | unpack(event.data["values"]))
    return _State(position["time"], state.decode() if len(state) <= _LARGEST_STATE else None)


def listed_head(row: SessionRow) -> tuple[dict[str, Any], float] | None:
    """Return a listed log's state and the time of its last update, or None if only the log can say."""
    listed = row.values.get(column.key)
    if listed is None or row.values.as_of(column.key) != row.seq - 1:
        return None
    return msgspec.json.decode(listed.state), listed.time
