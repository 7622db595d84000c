"""Making a valid log of the events that survived damage.

A placeholder stands for each lost event, so every survivor keeps its seq, and whatever names a seq
still means the same event.
"""

from collections.abc import Iterator
from typing import Any

from ..log.admission import admit_seed
from ..log.errors import InvalidEvent
from ..log.events import Event, typed_payload
from ..log.header import is_time
from ..log.skeleton import Skeleton
from ..log.values import FrozenDict
from ..log.vocabulary import CHUNK, HISTORY_TYPES

LOST = "turnlog/lost"


class Mender:
    """Offer it the survivors in order. `count` is how many events it has given back."""

    def __init__(self, created_at: int) -> None:
        self.count, self._time = 0, created_at
        self._skeleton = Skeleton()

    def fill(self, stop: int) -> Iterator[Event[Any]]:
        """Placeholders up to seq `stop`."""
        while self.count < stop:
            self.count += 1
            yield Event(LOST, self.count - 1, self._time, FrozenDict())

    def accept(self, event: Event[Any]) -> Event[Any]:
        """Take the next event. Raises `InvalidEvent` if it is malformed, or edits messages that were lost."""
        if event.type == CHUNK and is_time(event.time):
            typed_payload(CHUNK, event.data)  # Most events are chunks, and the store will walk them anyway.
        else:
            draft, _ = admit_seed(event, self.count)
            if draft.type in HISTORY_TYPES:
                try:
                    self._skeleton.add(Event(draft.type, event.seq, event.time, draft.data))
                except InvalidEvent as error:
                    raise InvalidEvent(f"its edit of the history no longer applies: {error}") from None
        self.count, self._time = self.count + 1, event.time
        return event
