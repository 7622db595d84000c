"""The endpoints of branches: the versions that editing a prompt or regenerating a reply leaves in the log."""

from ..log.errors import InvalidInput
from ..runtime.sync_async import run
from ..sessions.ownership.going_live import resuming
from ..sessions.ownership.taking import Wanted
from ..sessions.read.views import SessionView
from ..store.store import live_sessions_of
from . import wire
from .call import Call, same_log


def branches(call: Call, given: wire.MessageQuery) -> wire.Branches:
    """Return the alternatives at the message `seq`, oldest first. That message is one of them."""
    return wire.Branches(_branches(call, call.view(given.at), given.seq))


def switch(call: Call, given: wire.Switch) -> wire.Switched:
    """Go back to the branch that starts with the message `seq`, as it last stood. Nobody may have the session open."""
    view = call.view()
    _branches(call, view, given.seq)  # Resuming repairs a session, which a request that is refused must not do.
    with run(resuming(live_sessions_of(call.store), Wanted(view.id, None, same_log(view)))) as session:
        return wire.Switched(session.switch(given.seq) is not None)


def _branches(call: Call, view: SessionView, seq: int) -> list[wire.Branch]:
    """Return the branches that the caller sees. A message that is hidden from them is refused like any other seq."""
    try:
        shown = [branch for branch in view.branches(seq) if call.shown(branch.message) is not None]
    except InvalidInput:
        shown = []
    if not any(branch.seq == seq for branch in shown):
        raise InvalidInput(f"session {view.id!r} has no message with seq {seq}. Pass the seq of one from its page.")
    return [wire.Branch(wire.WithKind(branch.message), branch.current) for branch in shown]
