"""A segment stores a range of events in three parts, so that a reader unpacks only what it needs.

`messages` has the events that make history, `chunks` the runs, and `others` the rest. Merging moves
encoded events as they are, so it cannot change one.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from ...log.chunks import Item, Run, end_of, expand
from ...log.errors import CorruptLog
from ...log.event_types import CHUNK, HISTORY_TYPES
from ...log.events import EVERYTHING, Event, Selection
from ...log.values import freeze
from .chunk_runs import StoredRun, join_runs, load_run, share_text, store_run
from .codec import decoder, encode, pack, unpack

MESSAGE_PART = HISTORY_TYPES | {"tool/call"}
"""These types go in the `messages` part. A call repeats its arguments from the reply,
and beside the reply they compress to almost nothing."""
SEGMENT_SIZE = 192 * 1024
"""A large batch is split at this many encoded bytes, so that a page of messages unpacks only one or two segments."""


class Segment(NamedTuple):
    """A segment holds the events from seq `start` up to `stop`. A part is None if it is empty or was not fetched."""

    start: int
    stop: int
    others: bytes | None
    messages: bytes | None
    chunks: bytes | None


class _Line(msgspec.Struct, array_like=True, gc=False):
    """A line is one stored event, whose data has not been decoded yet."""

    type: str
    seq: int
    time: int
    data: msgspec.Raw


_RAW = decoder(list[msgspec.Raw])
_LINE, _LINES = decoder(_Line), decoder(list[_Line])
_RUNS = decoder(list[StoredRun])
_ANY: "msgspec.msgpack.Decoder[Any]" = decoder(Any)
_pack_loosely, _pack_tightly = partial(pack, compress_from=16 * 1024), partial(pack, level=3)


class Batch:
    """A batch is a segment that is not packed yet."""

    __slots__ = ("messages", "others", "runs", "size", "start", "stop")

    def __init__(self, start: int) -> None:
        self.start = self.stop = start
        self.size = 0
        self.others: list[msgspec.Raw] = []
        self.messages: list[msgspec.Raw] = []
        self.runs: list[StoredRun] = []

    def pack(self, *, loose: bool = False, fast: bool = False) -> Segment:
        """Compress the batch into a segment.

        A `loose` segment will soon be merged, so only its large parts are compressed. `fast` compresses less
        tightly.
        """
        runs = join_runs(self.runs)
        unshared = [run.seq for run in runs if isinstance(run.text, str)]
        if unshared:
            lines = [line for line in map(_LINE.decode, self.messages) if line.seq > unshared[0]]
            replies = [line for line in lines if line.type == "assistant/message"]
            share_text(runs, {reply.seq: _ANY.decode(reply.data)["content"] for reply in replies})
        if loose:
            pack_part: Callable[[bytes], bytes] = _pack_loosely
        else:
            pack_part = pack if fast else _pack_tightly
        others, messages, chunks = [
            pack_part(encode(part)) if part else None for part in (self.others, self.messages, runs)
        ]
        return Segment(self.start, self.stop, others, messages, chunks)


def batches_of(items: Iterable[Item], *, limit: float = SEGMENT_SIZE) -> Iterator[Batch]:
    """Encode `items` into batches of about `limit` bytes each."""
    batch = None
    for item in items:
        if batch is None:
            batch = Batch(item.seq)
        batch.stop = end_of(item)
        if isinstance(item, Run):
            batch.runs.append(store_run(item))
            batch.size += 2 * len(item.deltas)
        else:
            line = encode((item.type, item.seq, item.time, item.data))
            part = batch.messages if item.type in MESSAGE_PART else batch.others
            part.append(msgspec.Raw(line))
            batch.size += len(line)
        if batch.size >= limit:
            yield batch
            batch = None
    if batch is not None:
        yield batch


def merge(segments: list[Segment]) -> Segment:
    """Return one segment that holds all the events of these consecutive segments."""
    batch = Batch(segments[0].start)
    for segment in segments:
        if segment.start != batch.stop:
            raise CorruptLog("events are missing")
        batch.stop = segment.stop
        if segment.others is not None:
            batch.others += _RAW.decode(unpack(segment.others))
        if segment.messages is not None:
            batch.messages += _RAW.decode(unpack(segment.messages))
        if segment.chunks is not None:
            batch.runs += _RUNS.decode(unpack(segment.chunks))
    return batch.pack()


def rebuild(items: Iterable[Item]) -> Segment:
    """Return one segment of exactly `items`, to store in place of one that is being cut short or rewritten."""
    (batch,) = batches_of(items, limit=float("inf"))
    return batch.pack()


class OpenSegment:
    """An open segment decodes its events as they are asked for, and each only once."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self._lines: dict[int, _Line] = {}
        self._events: dict[int, Event[Any]] = {}
        for part in (segment.others, segment.messages):
            if part is not None:
                self._lines.update({line.seq: line for line in _LINES.decode(unpack(part))})
        self._runs = [] if segment.chunks is None else _RUNS.decode(unpack(segment.chunks))

    def check_whole(self) -> None:
        """Raise `CorruptLog` unless each seq of the range is there once. All parts must have been fetched."""
        starts = sorted([*self._lines, *[run.seq for run in self._runs]])
        stops = sorted([seq + 1 for seq in self._lines] + [run.seq + len(run.lengths) for run in self._runs])
        if [*starts, self.segment.stop] != [self.segment.start, *stops]:
            raise CorruptLog("events are missing")

    def items(self, start: int = 0, stop: int = 2**63, selection: Selection = EVERYTHING) -> list[Item]:
        """Return the selected events and runs that overlap the range. A run may reach beyond it."""
        types = selection.types
        items: list[Item] = [
            self._event(seq) if selection.frozen else Event(line.type, seq, line.time, _ANY.decode(line.data))
            for seq, line in self._lines.items()
            if start <= seq < stop and (types is None or line.type in types)
        ]
        if selection.includes(CHUNK):
            items += [
                load_run(run, self._content, first_only=selection.first_chunks and run.seq >= start)
                for run in self._runs
                if run.seq < stop and run.stop > start
            ]
        return sorted(items, key=attrgetter("seq"))

    def events(self, start: int, stop: int, selection: Selection) -> Iterator[Event[Any]]:
        """Return the selected events in the range, with each run expanded into its chunks."""
        items: list[Any] = self.items(start, stop, selection)
        return expand(items, start, stop, selection) if selection.includes(CHUNK) else iter(items)

    def _event(self, seq: int) -> Event[Any]:
        event = self._events.get(seq)
        if event is None:
            line = self._lines[seq]
            event = self._events[seq] = Event(line.type, seq, line.time, freeze(_ANY.decode(line.data)))
        return event

    def _content(self, seq: int) -> Any:
        return self._event(seq).data["content"]
