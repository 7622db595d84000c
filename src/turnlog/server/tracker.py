"""Reading a log forward for a live feed, with the projections' values kept in step."""

from collections.abc import Iterator
from typing import Any

from ..log.events import EVERYTHING, Event
from ..log.values import to_json
from ..projections.cells import Cells
from ..projections.fold import fold
from ..projections.registry import Registry, snapshot_of
from ..sessions.read.prefix import Prefix
from ..storage.stored_log import StoredLog
from .narrowing import SHOWN_PROJECTIONS, narrow

_BATCH_BYTES = 256 * 1024


class Tracker:
    """A tracker is a position in a stored log, with the projections' values there. It returns both as JSON.

    Without `internals`, it returns only what belongs to the conversation.
    """

    def __init__(self, registry: Registry[Any], stored: StoredLog, count: int, *, internals: bool) -> None:
        self.count, self._internals = count, internals
        self._registry, self._stored = registry, StoredLog(stored.db, stored.row, stored.header)
        self._cells = Cells(Prefix(self._stored, count))
        self._values: dict[str, bytes] | None = None
        self._reading: Iterator[Event[Any]] = iter(())
        self._reading_to = count

    def values(self) -> dict[str, bytes]:
        if self._values is None:
            self._values = self._fold([])
        return self._values

    def advance(self, stop: int) -> tuple[list[bytes], dict[str, bytes]]:
        """Read a bounded batch of the events before `stop`, and return them with the values that they changed.

        `stop` must not decrease from one call to the next.
        """
        before = self.values()
        if self.count == self._reading_to:
            self._reading, self._reading_to = self._stored.events(self.count, stop, EVERYTHING), stop
        events, encoded, size = [], [], 0
        for event in self._reading:
            events.append(event)
            whole = to_json(event)
            if self._internals:
                encoded.append(whole)
            elif (shown := narrow(event)) is not None:
                encoded.append(to_json(shown))
            if (size := size + len(whole)) >= _BATCH_BYTES:
                break
        after = self._values = self._fold(events)
        # A projection that has failed has no value, so clients are told to drop its last one.
        gone = dict.fromkeys(before.keys() - after.keys(), b"null")
        return encoded, gone | {key: value for key, value in after.items() if before.get(key) != value}

    def _fold(self, events: list[Event[Any]]) -> dict[str, bytes]:
        visible = self._registry.table.visible
        cells = self._cells.current([visible[key] for key in visible if self._internals or key in SHOWN_PROJECTIONS])
        self.count += len(events)
        fold(cells, events, self.count - 1)
        self._cells.source = Prefix(self._stored, self.count)
        return {key: to_json(value) for key, value in snapshot_of(cells, self.count - 1).values.items()}
