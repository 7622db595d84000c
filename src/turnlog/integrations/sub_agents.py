"""Makes the header of a sub-agent's session.

Only an import can give a session a `parent_call`, which has it deleted with its parent. So an adapter passes this
header to `store.import_sessions`.
"""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from ..log.header import SessionHeader
from ..log.values import FrozenDict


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
