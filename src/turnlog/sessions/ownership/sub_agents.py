"""Opening the session of a sub-agent, which belongs to one tool call of its parent."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...log.errors import SessionExists
from ...log.events import now_ms
from ...log.header import SessionHeader, new_header
from ...runtime.sync_async import Steps, Wait, in_event_loop, run
from ...storage import logs
from ...storage.upgrade import upgrade
from ..session import Session, recorder_of
from ..turns.turn_state import TurnState
from . import going_live
from .acquisition import acquiring
from .lazy_session import LazySession

if TYPE_CHECKING:
    from .live_sessions import LiveSessions


class SubAgents:
    """Opens sub-agents for the tool runs of one store, which stand below ownership and cannot import it."""

    def __init__(self, live_sessions: "LiveSessions") -> None:
        self._live_sessions = live_sessions

    def open(self, parent: SessionHeader, turn: TurnState, key: str, id: str | None) -> Session:
        """Do what `opening` does. Inside an event loop that waits for `async with`, or else for the first use."""
        opening = partial(self.opening, parent, turn, key, id)
        return LazySession(opening) if in_event_loop() else run(opening())

    def opening(self, parent: SessionHeader, turn: TurnState, key: str, id: str | None) -> Steps[Session]:
        """Resume or create the sub-agent of the call `key`, which is running in `turn` of the session `parent`."""
        if id is None:
            # A fork's inherited call has the same key, so the parent's id is part of the name.
            id = logs.tag_of("sub-agent", parent.id, key).hex()[:24]
        header = new_header(id, created_at=now_ms(), cwd=parent.cwd, parent=parent.id, labels=parent.labels)
        header, live_sessions = replace(header, parent_call=key), self._live_sessions

        def resume_or_create() -> Session:
            upgrade(live_sessions.db)  # Release 0.1 would delete the parent and leave its sub-agents.
            session = going_live.resume_or_create(live_sessions, header, None, partial(_check_tie, header), dated=False)
            recorder_of(session).parent_turn = turn
            return session

        yield Wait(turn.raise_if_cancelled)
        return (yield from acquiring(live_sessions, resume_or_create))


def _check_tie(wanted: SessionHeader, row: logs.LogRow) -> None:
    """Refuse a stored session that is not the sub-agent of the same call."""
    found = logs.unpack_header(row.header)
    if (found.parent_session, found.parent_call) != (wanted.parent_session, wanted.parent_call):
        raise SessionExists(
            f"session {wanted.id!r} already exists, and is not a sub-agent of this call. "
            "Leave out the id, or put run.key in it."
        )
    logs.labelled(wanted.labels)(row)
