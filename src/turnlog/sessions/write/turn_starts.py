"""The read that each turn makes as it starts. Async turns that start together share one query and one thread."""

import threading

from ...log.errors import StorageError
from ...runtime.sync_async import Done, Wait, finish_together, run_in_pool
from ...storage.database import Database
from ...storage.inbox_counters import MOST_AT_ONCE, Counter, InboxCounters


class TurnStarts:
    """Reads inbox counters for one store's sessions. A counter is None if the store is down."""

    def __init__(self, db: Database) -> None:
        self._counters = InboxCounters(db)
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, Done]] = []

    def read(self, logs: list[int]) -> list[Counter | None]:
        try:
            counters = self._counters.read(logs)
        except StorageError:
            return [None] * len(logs)
        return [counters.get(log, Counter()) for log in logs]

    def submit(self, log: int, done: Done) -> None:
        """Call `done` with the log's counter, from a query that has not begun yet."""
        with self._lock:
            if not self._waiting or len(self._waiting) >= MOST_AT_ONCE:
                batch: list[tuple[int, Done]] = []
                run_in_pool("calls", lambda: self._serve(batch))
                self._waiting = batch
            self._waiting.append((log, done))

    def _serve(self, batch: list[tuple[int, Done]]) -> None:
        with self._lock:
            if self._waiting is batch:
                self._waiting = []
        try:
            counters = self.read([log for log, _ in batch])
        except BaseException as error:
            finish_together([(done, None, error) for _, done in batch])
        else:
            finish_together([(done, counter, None) for (_, done), counter in zip(batch, counters, strict=True)])


class ReadCounter(Wait):
    """The wait for one log's inbox counter."""

    def __init__(self, turn_starts: TurnStarts, log: int) -> None:
        self._turn_starts, self._log = turn_starts, log

    def block(self) -> Counter | None:
        return self._turn_starts.read([self._log])[0]

    def start(self, done: Done) -> None:
        self._turn_starts.submit(self._log, done)
