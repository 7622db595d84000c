"""A session in someone else's file, and one reading of it as events.

A file may be read several times, and may have grown between two imports. A converter therefore gives
the same events for the same records, and never changes one that it has given. Where it had to guess
because the file ended (is this reply whole?), an `import/cut` event notes how many records there were,
and a later reading makes the same guess at the same place.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import msgspec

from ..formats.json_lines import Recovered
from ..formats.jsonl import Naming
from ..log.admission import Draft
from ..log.chunks import Run
from ..log.errors import InvalidEvent, InvalidInput, TurnlogError
from ..log.event_types import CHUNK
from ..log.header import SessionHeader
from ..sessions.write.new_log import Checked
from .builder import Builder
from .spool import Spool
from .temporary_files import TemporaryFiles

CUT = "import/cut"

Warn: TypeAlias = Callable[[object], None]
Records: TypeAlias = Callable[[Warn], Iterator[tuple[int, Any]]]
"""A function that reads from the start, yields each line's number and record, and reports damaged lines."""

SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, InvalidInput)
"""Converting a record raises one of these when it is JSON, but lacks the shape that its type calls for."""


class UnreadableFile(TurnlogError):
    """A file is in no format that can be imported, or is past a limit."""


class Converter:
    """A converter turns one session's records into events on `log`. Each format has a subclass."""

    PREFIX: ClassVar[str]
    """This starts the type of each event that keeps a record for which turnlog has no type."""

    def __init__(self, log: Builder) -> None:
        self.log = log

    def take(self, record: Any) -> None:
        """Convert the next record. Any error in `SHAPE_ERRORS` marks that record as damaged."""
        raise NotImplementedError

    def settle(self) -> bool:
        """Add whatever is being held back, as at the end of the file. Return whether there was anything."""
        return False

    def other_sessions(self, header: SessionHeader) -> Iterable["Source"]:
        """Return the other sessions that the records held. `header` is this session's, as it was stored."""
        return ()


@dataclass(frozen=True)
class Source:
    """One session in a file: its header, its records, and the converter for them."""

    header: SessionHeader
    records: Records = lambda warn: iter(())
    converter: Callable[[Builder], Converter] = Converter
    shared: bool = False
    """This is true for a fork that has no records, because it shares all of its events with its stored parent."""
    timed: bool = True
    """This is false if the file has no times, which are then made up."""
    verbatim: bool = False
    """This is true for turnlog's own export."""
    parts: tuple["Source", ...] = ()
    """If the session has several files, these are the separate sessions that 0.1.0 made of them."""
    once: TemporaryFiles | None = None
    """This is set if the records can be read only once. It owns the copy that `rereadable` makes."""
    naming: Naming = field(default_factory=Naming)

    @property
    def is_converted(self) -> bool:
        """This is false if the source's events are turnlog's own, which no release reads differently."""
        return not (self.shared or self.verbatim)

    def rereadable(self) -> "Source":
        """Return a source that can be read many times, copying the records to a temporary file if need be."""
        if self.once is None:
            return self
        spool = Spool(self.once)
        for line, record in self.records(lambda damage: None):
            spool.add(None, line, record)
        return replace(self, records=partial(spool.records, None), once=None)

    def read(self, cuts: Collection[int] = ()) -> "Reading":
        return Reading(self, cuts)

    def as_fork(self) -> "Source":
        """Return this source with its inherited events counted in the header.

        It reads until the converter finds the fork's first own event. If there is none, all are inherited.
        """
        reading = self.read()
        for _ in reading:
            if reading.log.inherited is not None:
                break
        count = reading.log.count if reading.log.inherited is None else reading.log.inherited
        return replace(self, header=msgspec.structs.replace(self.header, inherited_event_count=count))


class Reading:
    """One pass over a source, which yields its events.

    `cuts` holds the numbers of records at which the file ended in earlier imports.
    """

    def __init__(self, source: Source, cuts: Collection[int]) -> None:
        self.log = Builder(source.header.created_at)
        self.converter = source.converter(self.log)
        self._records = 0
        self.has_recovered = False
        """This turns true when a record is found inside a damaged line."""
        self.exhausted = False
        """This turns true when all records are read, and only the events that were held back are left."""
        self._source, self._cuts = source, cuts

    def __iter__(self) -> Iterator[Checked | Run]:
        log, take, ready = self.log, self.converter.take, self.log.ready
        for line, record in self._source.records(log.warnings.add):
            # What is recovered from damage is not counted, so that an earlier release's cuts keep their places.
            if type(line) is Recovered:
                self.has_recovered = True
            else:
                if self._records in self._cuts:
                    self._cut()
                self._records += 1
            log.line = line
            try:
                take(record)
            except SHAPE_ERRORS as error:
                self._keep_damaged(record, error)
            if ready:
                yield from ready
                ready.clear()
        self.exhausted = True
        self._cut()
        if log.first_damage and not log.has_messages and not self._source.verbatim:
            raise UnreadableFile(
                f"it only resembles the {self.converter.PREFIX[:-1]} format: "
                f"no message in it could be read ({log.first_damage})."
            )
        yield from ready

    def one_by_one(self) -> Iterator[Checked]:
        """Yield the events, with each run of chunks spread out into single ones."""
        for item in self:
            if isinstance(item, Run):
                for time, delta in zip(item.times, item.deltas, strict=True):
                    yield Draft(CHUNK, item.key.chunk(delta), len(delta), {}), time, None
            else:
                yield item

    def _cut(self) -> None:
        """Add what the converter is holding back, and note that the file ended here."""
        if self.converter.settle():
            self.log.add(CUT, {"records": self._records})

    def _keep_damaged(self, record: Any, error: Exception) -> None:
        self.log.warn(f"is damaged: {describe(error)}")
        self.log.note_damage(self.log.line, describe(error))
        with suppress(InvalidEvent):
            self.log.add(f"{self.converter.PREFIX}damaged", {"record": record})


def describe(error: Exception) -> str:
    """Say, for a warning, what an error shows to be wrong with a record."""
    if isinstance(error, KeyError):
        return f"it lacks {error!s:.80}"
    if isinstance(error, ValueError):
        return f"{error!s:.300}".rstrip(".")
    return "a field has the wrong type"
