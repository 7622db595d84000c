"""Deciding which projection checkpoints go into a live session's next commit.

They are stored in the same commit as the events that they cover, so a checkpoint is never ahead of the log.
"""

import time
from typing import Any

from ...projections.cells import Cells
from ...projections.registered import Checkpoint
from ...projections.registry import Registry, rows_of
from ...storage.checkpoints import Row, Rows, Update
from .policy import CachePolicy

_LARGE = 32 * 1024


def stored_rows(rows: Checkpoint) -> Rows:
    """Convert a checkpoint whose states are already encoded into rows for storage."""
    return {key: Row(row.ver, row.seq, row.val) for key, row in rows.items()}


class Checkpointer:
    """Tracks what one live session has checkpointed. Setting `due` asks for a checkpoint in the next commit."""

    def __init__(self, registry: Registry[Any], policy: CachePolicy, count: int) -> None:
        self.due = False
        self.summary: bytes | None = None
        """The stored summary shelf when this session last read or wrote it, which spares a commit from reading it."""
        self._registry, self._policy = registry, policy
        self._count = count
        self._behind_since: float | None = None
        self._written: Rows = {}
        self._title: object = None

    def note_start(self, cells: Cells) -> None:
        """Note the title that a log was opened with, if its stored checkpoints have that title already."""
        if not cells.folded and self._count and not cells.source.header.inherited_event_count:
            self._title = self._title_in(cells)

    def is_behind(self, count: int) -> bool:
        """Return whether a checkpoint is due, or the last one covers fewer than `count` events."""
        return self.due or count > self._count

    def take(self, cells: Cells, count: int, *, closing: bool, whole: bool) -> Update | None:
        """Return the checkpoint rows for a commit that ends at `count`, or None if none are due.

        With `whole`, every projection's row is included, changed or not. The caller holds the cells' lock.
        """
        table = self._registry.table
        title = self._title_in(cells)
        # A session that is killed in its first turn must still have a name in the list.
        renamed = title != self._title
        if not (self.due or closing or whole or renamed or self._overdue(count)):
            return None
        rows = stored_rows(rows_of(cells.current(cells.driven()) + self._registry.released_cells(cells)))
        self.due, self._count, self._behind_since = False, count, None
        self._title = title
        if not whole:
            rows = {key: row for key, row in rows.items() if self._worth_writing(key, row, closing=closing)}
        self._written |= rows
        released = {key for key, projection in table.released.items() if projection.summary}
        return Update(rows, table.summary_keys | released) if rows else None

    def _title_in(self, cells: Cells) -> object:
        projection = self._registry.table.projections.get("title")
        cell = None if projection is None else cells.peek(projection)
        return None if cell is None else cell.state

    def _overdue(self, count: int) -> bool:
        """Return whether the policy's number of events or seconds has passed without a checkpoint."""
        if count == self._count:
            return False
        if self._behind_since is None:
            self._behind_since = time.monotonic()
        return (
            count - self._count >= self._policy.events or time.monotonic() - self._behind_since >= self._policy.seconds
        )

    def _worth_writing(self, key: str, row: Row, *, closing: bool) -> bool:
        """Return whether to store a row.

        Until the session closes, a large state that has not changed is not stored again just to advance its seq. A
        reader catches up by folding a few events.
        """
        old = self._written.get(key)
        if old is None or old.ver != row.ver:
            return True
        return old.seq != row.seq and (closing or len(row.val) < _LARGE or old.val != row.val)
