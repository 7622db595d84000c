"""Finding a session's sub-agents: the sessions that `run.child()` made for its calls, and theirs in turn.

They are among the sessions that name it as their parent, which `tags` indexes. A header tells them from the others.
"""

from collections.abc import Callable
from contextlib import suppress

from ..log.errors import CorruptLog
from . import logs
from .logs import LogRow
from .segment_table import Query

_CHILDREN = (
    f"SELECT {logs.COLUMNS} FROM logs WHERE name IS NOT NULL AND log IN (SELECT log FROM tags WHERE tag = ?) "
    "ORDER BY log"
)


def descendants(query: Query, row: LogRow, belongs: Callable[[LogRow, LogRow], bool] | None = None) -> list[LogRow]:
    """Return the rows of a session's sub-agents at every depth, oldest first.

    `belongs(child, parent)` tells them from the other children, in place of `is_sub_agent_of`.
    """
    found, parents = {row.log: row}, [row]
    while parents:
        for child in _children(query, parents.pop(), belongs or is_sub_agent_of):
            if child.log not in found:  # Imported headers can name each other in a circle.
                found[child.log] = child
                parents.append(child)
    return [found[log] for log in sorted(found) if log != row.log]


def left_behind(query: Query, id: str) -> list[LogRow]:
    """Return the sub-agents of a session that is gone, oldest first. Release 0.1 deletes a session without them."""
    found = []
    for row in map(LogRow._make, query(_CHILDREN, (logs.tag_of("parent", id),))):
        with suppress(CorruptLog):
            header = logs.unpack_header(row.header)
            if header.parent_call is not None and header.parent_session == id:
                found.append(row)
    return found


def is_sub_agent_of(child: LogRow, parent: LogRow) -> bool:
    """Return whether `child`, which names the session `parent` as its parent, is one of its sub-agents.

    An imported sub-agent may name an id that is another user's here. Its labels then contradict that session's.
    """
    try:
        header = logs.unpack_header(child.header)
    except CorruptLog:
        return False
    try:
        theirs = logs.unpack_header(parent.header).labels
    except CorruptLog:  # Damage to a parent must not let its sub-agents escape deletion.
        return header.parent_call is not None
    return header.parent_call is not None and all(theirs.get(name, own) == own for name, own in header.labels.items())


def _children(query: Query, parent: LogRow, belongs: Callable[[LogRow, LogRow], bool]) -> list[LogRow]:
    if parent.name is None:
        return []
    id = parent.name.decode(errors="replace")
    children = map(LogRow._make, query(_CHILDREN, (logs.tag_of("parent", id),)))
    # The index can be changed without a key, and a header cannot.
    return [each for each in children if belongs(each, parent) and logs.unpack_header(each.header).parent_session == id]
