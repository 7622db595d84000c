"""Cells, and the one loop that folds events into them."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

from ..log.errors import ProjectionError
from ..log.events import Event
from ..log.header import SessionHeader
from ..runtime.interrupts import reraise_interrupt
from .definition import AnyHandler
from .registered import MISSING, RegisteredProjection

logger = logging.getLogger("turnlog")


class Cell:
    """A cell holds one projection's state for one session, as of event `seq`.

    If the projection raises, or gives a state or a view of the wrong type, the cell has failed for good.
    """

    __slots__ = ("_dumped", "_json", "_view", "_viewed", "backlog", "error", "header", "projection", "seq", "state")

    def __init__(
        self, projection: RegisteredProjection[Any], header: SessionHeader, state: Any = MISSING, seq: int = -1
    ) -> None:
        self.projection, self.header, self.state, self.seq = projection, header, state, seq
        self.error: Exception | None = None
        self.backlog: Iterable[Event[Any]] | None = None
        """Past events that were read for this cell. They are folded when it is first used."""
        self._dumped, self._json = MISSING, b""
        self._viewed, self._view = MISSING, b""

    def start(self) -> None:
        """Give the cell its projection's first state, unless it already has a state."""
        if self.state is MISSING and self.error is None:
            try:
                self.state = self.projection.first_state(self.header)
            except Exception as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        """Log `error` and mark the cell as failed. An error from a signal handler is raised instead."""
        reraise_interrupt(error)
        self.error = error
        logger.error("projection %r failed for session %r", self.projection.key, self.header.id, exc_info=error)

    def dump(self) -> bytes | None:
        """Return the state as JSON, checked against its type, or None if the cell has failed."""
        if self.error is None and self._dumped is not self.state:
            try:
                self.state = self.projection.frozen(self.state)
                self._json, self._dumped = self.projection.dump(self.state), self.state
            except Exception as error:
                self.fail(error)
        return self._json if self.error is None else None

    def view_json(self, state: Any) -> bytes | None:
        """Return the view of `state` as JSON, or None if the cell has failed. The latest result is cached."""
        if self._viewed is not state and self.dump() is not None:
            try:
                self._view, self._viewed = self.projection.view_json(state), state
            except Exception as error:
                self.fail(error)
        return self._view if self.error is None else None

    def value(self) -> Any:
        """Return the current view, which the caller may keep, or `MISSING` if the cell has failed."""
        if self.projection.trusted and self.error is None:
            return self.projection.value(self.state)
        encoded = self.view_json(self.state)
        return MISSING if encoded is None else self.projection.decode_view(encoded)

    def checked_state(self) -> Any:
        """Return the state, or raise `ProjectionError` with the cause if the cell has failed."""
        if self.dump() is None:
            raise ProjectionError(
                f"projection {self.projection.key!r} failed for session {self.header.id!r}: {self.error!r}. "
                "Fix the projection; the log is unharmed."
            ) from self.error
        return self.state


_Route: TypeAlias = list[tuple[int, list[AnyHandler[Any]]]]
"""The position and the handlers of each projection that wants one type of event."""


@lru_cache(maxsize=64)
def _routes_of(projections: tuple[RegisteredProjection[Any], ...]) -> dict[str, _Route]:
    """Return the route of each type that a projection names, and under "*" that of every other type.

    Sessions share these. Otherwise they would be a third of the objects that a session gives the garbage collector.
    """

    def route(event_type: str) -> _Route:
        wanted = [projection.handlers(event_type) for projection in projections]
        return [(position, handlers) for position, handlers in enumerate(wanted) if handlers]

    named = {event_type for projection in projections for event_type in projection.event_types}
    return {event_type: route(event_type) for event_type in {*named, "*"}}


class Routes:
    """Takes each event to the cells that want it."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = list(cells)
        self._by_type = _routes_of(tuple([cell.projection for cell in self._cells]))

    def apply(self, event: Event[Any], changed: list[tuple[Cell, Any]] | None = None) -> None:
        """Fold one event. Each cell whose state it changed is added to `changed`, with the old state."""
        for position, handlers in self._by_type.get(event.type) or self._by_type["*"]:
            cell = self._cells[position]
            if cell.backlog is not None:
                fold([cell], (), event.seq - 1)
            if cell.error is not None or event.seq <= cell.seq:
                continue
            state = old = cell.state
            try:
                for handler in handlers:
                    state = handler(state, event)
            except Exception as error:
                cell.fail(error)
                continue
            if state is not old:
                if changed is not None:
                    changed.append((cell, old))
                cell.state = state


def fold(cells: list[Cell], events: Iterable[Event[Any]], last_seq: int) -> None:
    """Fold `events` into `cells`, which are then as of `last_seq`. Each skips the events that it has already seen."""
    for cell in cells:
        cell.start()
        if cell.backlog is not None:
            backlog, cell.backlog = cell.backlog, None
            try:
                fold([cell], backlog, cell.seq)
            except Exception as error:  # A damaged log must not fail the append that came to fold it.
                cell.fail(error)
    routes, before = Routes(cells), [cell.state for cell in cells]
    try:
        for event in events:
            routes.apply(event)
    except BaseException:  # The read failed, so a later one must be able to start over.
        for cell, state in zip(cells, before, strict=True):
            cell.state = state
        raise
    for cell in cells:
        cell.seq = max(cell.seq, last_seq)
