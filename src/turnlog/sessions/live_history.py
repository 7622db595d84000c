"""A live session's history: read once, when first needed, and then kept up with its appends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..log.history import History, entries_of
from ..log.messages import Message
from ..storage.marks import history_mark
from .writer import Writer


class LiveHistory:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.lock = threading.RLock()
        self._history: History | None = None
        self._inherited: tuple[int, History] | None = None
        if not writer.count:
            self._history, writer.history_backlog = History(self._earlier), []

    @property
    def loaded(self) -> bool:
        return self._history is not None

    @contextmanager
    def current(self) -> Iterator[History]:
        """The history through the last event. Nobody else touches it during the block."""
        writer = self._writer
        with self.lock:
            with writer.lock:
                backlog, writer.history_backlog = writer.history_backlog or [], []
                count, prefix = writer.count, None if self.loaded else writer.prefix()
            history, self._history = self._history, None  # If this fails half way, start over next time.
            if prefix is not None:
                inherited, self._inherited = self._inherited, None
                history = prefix.history() if inherited is None else prefix.continued(*inherited)
                history.earlier = self._earlier
            else:
                assert history is not None
                history.extend(entries_of(backlog))
            self._history = history
            if (index := history.take_index()) is not None:
                writer.add_mark(history_mark(count, index))
            yield history

    def inherit(self, parent: "LiveHistory", count: int) -> None:
        """Spare a fork of `parent`'s first `count` events from reading them, if that is all of them."""
        if parent.loaded and not self.loaded:
            with parent.current() as history:
                # What a closed session remembers may have been redacted since.
                if parent._writer.count == count and not parent._writer.finished:
                    self._inherited = count, history.copy()

    def catch_up(self) -> None:
        with self.current():
            pass

    def messages(self) -> list[Message]:
        with self.current() as history:
            return history.messages.copy()

    def _earlier(self, count: int) -> list[Message]:
        return self._writer.prefix().messages(count)
