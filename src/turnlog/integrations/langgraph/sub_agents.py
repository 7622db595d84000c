"""Shows each subgraph that has a conversation of its own as a session, whose parent is the thread.

That session is only for people and for search. The subgraph's checkpoints and its usage stay in the thread, where
each is stored in the same commit as the rest of its step.
"""

from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from ...log.errors import SessionNotFound
from ...sessions.ownership.bulk_import import NewSession
from ..redactions import ReadPoint
from ..sub_agents import import_sub_agent, sub_agent_header
from .access import ThreadAccess
from .history import History, items_in
from .items import Item
from .values import Encoder

_LONGEST_NAME = 60
_LONGEST_THREAD_ID = 400


def show(access: ThreadAccess, read: ReadPoint, ns: str, metadata: Mapping[str, Any], conversation: list[Item]) -> str:
    """Give the sub-agent's session the `conversation` that the thread held at `read`, and return that session's id."""
    node = ns.rpartition("|")[2].partition(":")[0] if ":" in ns else ns
    name = str(metadata.get("lc_agent_name") or node)[:_LONGEST_NAME]
    key = sha256(f"{access.id}\0{ns}".encode()).hexdigest()[:32]
    id = f"{access.id[:_LONGEST_THREAD_ID]}/{name}-{key[:12]}"
    with access.reading() as parent:
        if parent is None or read.is_redacted_in(parent.cache.source):  # The run's next write will say so.
            return id
        header = parent.cache.source.header
        messages = [item.build(access.serde) for item in conversation]
    with suppress(SessionNotFound), access.threads.reading(id, header.labels) as (view, _):
        if view is None:
            import_sub_agent(access.threads.store, header, NewSession(sub_agent_header(header, id, key), ()))
    with (
        suppress(SessionNotFound),  # It has just been deleted with the thread.
        access.threads.locked(id),
        access.threads.writing(id, wait=access.wait, labels=header.labels, create=False) as (session, thread),
        session.together(),
    ):
        thread.attach(session, access.serde)
        history = History(thread, session, counted_elsewhere=True)
        history.items  # noqa: B018 - Loading them lets the encoder recognise the messages that are there already.
        history.change_to(items_in(Encoder(thread.cache, session), messages))
    # A redaction just before that write could not reach it. The thread still has the whole conversation, redacted.
    with suppress(SessionNotFound):
        if read.is_redacted_in(access.threads.store.read(access.id)):
            access.threads.store.prune(ids=[id])
    return id
