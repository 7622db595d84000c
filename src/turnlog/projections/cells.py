"""The cells of one session. A cell holds one projection's state for that session.

A live session's cells are *driven*: every append is folded into those that it concerns, so they are always current,
even though their `seq` is updated only when they are read. Any other cell is *resting*, and catches up with the log
when it is read.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Protocol

from ..log.errors import CorruptLog, SessionNotFound
from ..log.events import Event, Selection
from ..log.header import SessionHeader
from .fold import Cell, Routes, fold
from .registered import MISSING, Checkpoint, RegisteredProjection


class SavedRows(Protocol):
    """Checkpoint rows, with the header of the session that they were folded for."""

    @property
    def header(self) -> SessionHeader: ...
    @property
    def rows(self) -> Checkpoint: ...


class Source(Protocol):
    """What cells need to know of the log that they are folded from."""

    @property
    def header(self) -> SessionHeader: ...
    @property
    def count(self) -> int: ...

    def saved_rows(self) -> Iterator[SavedRows]:
        """Yield the checkpoints that a fold could start from, best first. Some may be an ancestor's."""

    def read(self, start: int, stop: int, selection: Selection, *, preload: bool = False) -> Iterator[Event[Any]]:
        """Return the selected events from `start` to `stop`. With `preload`, all I/O is done before it returns."""


class Cells:
    """The cells of one live session or view, each made when it is first needed."""

    def __init__(self, source: Source, lock: "threading.RLock | None" = None) -> None:
        self.source = source
        self.lock = lock or threading.RLock()
        self.every_chunk = False
        """Whether a driven projection wants more than each stream's first chunk."""
        self.folded = False
        """Whether any read has had to fold events that no checkpoint covered."""
        self._driven: dict[RegisteredProjection[Any], Cell] = {}
        self._resting: dict[RegisteredProjection[Any], Cell] = {}
        self._routes = Routes(())

    def apply(self, event: Event[Any], changed: list[tuple[Cell, Any]] | None) -> None:
        """Fold one appended event into the driven cells. The caller holds the lock."""
        self._routes.apply(event, changed)

    def drive(self, projections: Collection[RegisteredProjection[Any]], *, lazily: bool) -> None:
        """Make `projections` the ones that every append is folded into.

        With `lazily`, the past events that a new projection needs are read now, but folded only when it is first
        used.
        """
        with self.lock:
            count = self.source.count
            new = [projection for projection in projections if projection not in self._driven]
            if lazily:
                cells = self._seed(new)
                for cell in cells:
                    try:
                        cell.backlog = self.source.read(cell.seq + 1, count, cell.projection.selection, preload=True)
                    except (CorruptLog, SessionNotFound) as error:  # One session must not fail a registration.
                        cell.fail(error)
            else:
                cells = self.current(new)
            for projection, cell in self._driven.items():
                if projection not in projections and cell.backlog is None:
                    cell.seq = count - 1
                    self._resting[projection] = cell
            known = self._driven | {cell.projection: cell for cell in cells}
            # An unregistered projection's cell only saves its handles work, so the latest for each key is enough.
            latest = {each.key: cell for each, cell in self._resting.items() if each not in projections}
            self._resting = {cell.projection: cell for cell in latest.values()}
            self._driven = {projection: known[projection] for projection in projections}
            self._routes = Routes(self._driven.values())
            self.every_chunk = any(projection.every_chunk for projection in projections)

    def current(self, projections: Iterable[RegisteredProjection[Any]]) -> list[Cell]:
        """Return the cells of `projections`, brought up to the end of the log. The caller holds the lock."""
        projections, last_seq = list(projections), self.source.count - 1
        new = [each for each in projections if each not in self._driven and each not in self._resting]
        for cell in self._seed(new):
            self._resting[cell.projection] = cell
        cells, behind = [], []
        for projection in projections:
            cell = self._driven.get(projection) or self._resting[projection]
            cells.append(cell)
            if projection not in self._driven:
                behind.append(cell)
            elif cell.backlog is not None:
                fold([cell], (), last_seq)
            else:
                cell.seq = last_seq
        # Cells that come from a current checkpoint, as a resumed session's do, need no fold at all.
        if any(cell.seq < last_seq or cell.state is MISSING or cell.backlog is not None for cell in behind):
            start = min(cell.seq for cell in behind) + 1
            self.folded |= start <= last_seq
            selection = Selection.union(cell.projection.selection for cell in behind if cell.seq < last_seq)
            fold(behind, self.source.read(start, last_seq + 1, selection) if start <= last_seq else (), last_seq)
        return cells

    def driven(self) -> list[RegisteredProjection[Any]]:
        """Return the projections that every append is folded into."""
        return list(self._driven)

    def peek(self, projection: RegisteredProjection[Any]) -> Cell | None:
        """Return a projection's cell without bringing it up to date, or None if it has no cell yet."""
        return self._driven.get(projection) or self._resting.get(projection)

    def install(self, cells: Iterable[Cell]) -> None:
        """Take over cells that were folded elsewhere, except where ours are driven or have seen as many events."""
        with self.lock:
            for cell in cells:
                known = self.peek(cell.projection)
                if known is None or (cell.projection not in self._driven and known.seq < cell.seq):
                    self._resting[cell.projection] = cell

    def _seed(self, projections: list[RegisteredProjection[Any]]) -> list[Cell]:
        """Make a cell for each projection, starting from the best saved row that it can use, if there is one."""
        if not projections:
            return []
        header, count = self.source.header, self.source.count
        cells = waiting = [Cell(projection, header) for projection in projections]
        for saved in self.source.saved_rows():
            for cell in waiting:
                row = cell.projection.row_in(saved.rows)
                state = cell.projection.load(row)
                if row is None or state is MISSING or row.seq >= count:
                    continue
                if saved.header is not header:
                    try:
                        state = cell.projection.adopt(state, saved.header, header)
                    except Exception as error:
                        cell.fail(error)
                if state is not MISSING:
                    cell.state, cell.seq = state, row.seq
            waiting = [cell for cell in waiting if cell.state is MISSING]
            if not waiting:
                break
        return cells
