"""The endpoints that change something. None leaves a session owned."""

from contextlib import suppress

from ..log.errors import SessionBusy
from ..log.vocabulary import SessionTitle
from . import wire
from .access import Refused
from .call import Call
from .reads import status_of


def rename(call: Call, given: wire.Rename) -> wire.Renamed:
    """Set the title. An empty one brings back the title taken from the first prompt."""
    title = SessionTitle(given.title)
    # Resuming would repair an interrupted session, and its own program would never hear what was repaired.
    if status_of(call.view()) != "interrupted":
        with suppress(SessionBusy), call.store.resume(call.id) as session:
            session.append(title)
            return wire.Renamed(True)
    call.store.send(call.id, title)
    return wire.Renamed(False)


def fork(call: Call, given: wire.Fork) -> wire.Forked:
    """Fork through seq `at`, by default the last. The fork keeps the labels."""
    view = call.view(given.at)
    if given.id is not None and call.access.labels:
        # Ids are shared by all users: choosing one would tell which are taken, or take another user's next.
        raise Refused(403, "only a caller who sees every session may choose a fork's id. Leave `id` out.")
    with call.store.fork(view, id=given.id) as child:
        return wire.Forked(child.id, child.header)


def delete(call: Call, given: wire.Nothing) -> None:
    """Delete a session that nobody has open. Its forks stay whole."""
    call.store.delete(call.view().id)


def send(call: Call, given: wire.Send) -> wire.Sent:
    """Steer: leave text for the session's next step or resume. A repeated `key` is sent once."""
    return wire.Sent(call.store.send(call.view().id, given.content, key=given.key))


def cancel(call: Call, given: wire.Nothing) -> wire.Cancelled:
    """Stop the turn that is running, in whichever process."""
    return wire.Cancelled(call.store.cancel(call.view().id))
