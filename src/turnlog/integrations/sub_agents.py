"""Makes a sub-agent's session.

Only an import can give a session a `parent_call`, which has it deleted with its parent. So an adapter makes the
header here, and imports it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from ..log.errors import SessionNotFound
from ..log.header import SessionHeader
from ..log.values import FrozenDict
from ..sessions.ownership.bulk_import import Imported, NewSession
from ..store.store import SessionStore


def sub_agent_header(
    parent: SessionHeader, id: str, call_key: str, labels: Mapping[str, str] = FrozenDict()
) -> SessionHeader:
    """Return a header with the parent's folder and labels, and also `labels`. It is no fork, even if the parent is."""
    return replace(
        parent,
        id=id,
        created_at=time.time_ns() // 1_000_000,
        labels=parent.labels | labels,
        parent_session=parent.id,
        parent_call=call_key,
        inherited_event_count=0,
        empty_fork=False,
    )


def import_sub_agent(store: SessionStore, parent: SessionHeader, new: NewSession) -> Imported:
    """Import the sub-agent of a session that the caller does not own. If that has gone, raise `SessionNotFound`.

    A deletion just before the import could not take the sub-agent with it, so the parent is looked for afterwards.
    """
    (imported,) = store.import_sessions([new])
    with suppress(SessionNotFound):
        if store.read(parent.id).header.created_at == parent.created_at:
            return imported
    if imported.status == "created":
        store.delete(imported.id)
    raise SessionNotFound(f"session {parent.id!r} has been deleted, so its sub-agent is not stored.")
