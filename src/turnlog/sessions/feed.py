"""Following a log from any process. It goes by seq, so no merge or late commit can make a gap."""

import time
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any

from ..log.errors import SessionNotFound
from ..log.events import EVERYTHING, Event
from ..storage import logs
from ..storage.database import Database
from ..storage.reading import StoredLog
from .listing import check_range
from .waiting import Pause, Steps, Wait, arun, run

_POLL = 0.02
_BATCH = 2000


class Follower:
    """One incarnation of a session: if it is deleted the feed raises, even if the id is used again."""

    def __init__(self, db: Database, id: str, after: int, idle_timeout: float | None) -> None:
        check_range("after", after, -1, 2**62)
        logs.name_of(id)
        self._db, self._id, self._next = db, id, after + 1
        self._idle_timeout = float("inf") if idle_timeout is None else idle_timeout
        self._log: int | None = None
        self._reading: Iterator[Event[Any]] = iter(())

    def bind(self) -> None:
        self._log = logs.find(self._db, self._id).log

    def __iter__(self) -> Iterator[Event[Any]]:
        while batch := run(self._waiting()):
            yield from batch

    async def __aiter__(self) -> AsyncIterator[Event[Any]]:
        while batch := await arun(self._waiting()):
            for event in batch:
                yield event

    def _waiting(self) -> Steps[list[Event[Any]]]:
        """The next events, or none once the idle timeout has passed."""
        deadline = time.monotonic() + self._idle_timeout
        batch: list[Event[Any]]
        while not (batch := (yield Wait(self._poll))) and time.monotonic() < deadline:
            yield Pause(_POLL)
        return batch

    def _poll(self) -> list[Event[Any]]:
        if self._log is None:
            self.bind()
        batch = list(islice(self._reading, _BATCH))
        if not batch:
            row = logs.get(self._db, self._log or 0)
            if row is None or row.name is None:
                raise SessionNotFound(f"session {self._id!r} was deleted while it was being followed.")
            if row.count > self._next:
                self._reading = StoredLog(self._db, row).events(self._next, row.count, EVERYTHING)
                batch = list(islice(self._reading, _BATCH))
        self._next += len(batch)
        return batch
