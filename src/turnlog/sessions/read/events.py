"""`session.events`: a sequence that reads events when they are asked for, and keeps none in memory."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

from ...log.arguments import check_kind
from ...log.event_types import CHUNK
from ...log.events import EVERYTHING, Event, Selection
from ...log.payloads import Payload, type_name
from ...runtime.sync_async import twin
from .prefix import Prefix

_BLOCK = 4096


class Events(Sequence[Event[Any]]):
    """A session's events, indexed by seq.

    For a live session the sequence grows with the log. Each iteration or slice sees the log as it stood when it
    began.
    """

    def __init__(self, prefix: Callable[[], Prefix]) -> None:
        self._prefix = prefix

    def __len__(self) -> int:
        return self._prefix().count

    @overload
    def __getitem__(self, index: int) -> Event[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event[Any]]: ...
    def __getitem__(self, index: int | slice) -> Event[Any] | list[Event[Any]]:
        prefix = self._prefix()
        if isinstance(index, slice):
            seqs = range(prefix.count)[index]
            if not seqs:
                return []
            low, high = sorted((seqs[0], seqs[-1]))
            return list(prefix.read(low, high + 1, EVERYTHING))[:: seqs.step]
        index = operator.index(index)
        if not -prefix.count <= index < prefix.count:
            raise IndexError(f"session {prefix.header.id!r} has {prefix.count} events, so there is no seq {index}")
        seq = index % prefix.count
        return next(prefix.read(seq, seq + 1, EVERYTHING))

    def __iter__(self) -> Iterator[Event[Any]]:
        return self.select()

    def __reversed__(self) -> Iterator[Event[Any]]:
        for stop in range(len(self), 0, -_BLOCK):
            yield from reversed(self[max(stop - _BLOCK, 0) : stop])

    def select(
        self,
        *types: str | type[Payload],
        start: int = 0,
        stop: int | None = None,
        chunks: bool = True,
        frozen: bool = True,
    ) -> Iterator[Event[Any]]:
        """Yield the events of `types`, or of any type, from seq `start` up to `stop`. No others are decoded.

        With `frozen=False`, the data may be plain dicts and lists. That is quicker for a reader that takes copies.
        """
        check_kind("start", start, int, "a seq")
        check_kind("stop", stop, int | None, "a seq or None")
        prefix = self._prefix()
        selection = Selection(frozenset(map(type_name, types)) or None, first_chunks=not chunks, frozen=frozen)
        events = prefix.read(max(start, 0), prefix.count if stop is None else stop, selection)
        return events if chunks else (event for event in events if event.type != CHUNK)

    async def aselect(
        self,
        *types: str | type[Payload],
        start: int = 0,
        stop: int | None = None,
        chunks: bool = True,
        frozen: bool = True,
    ) -> list[Event[Any]]:
        return await twin(lambda: list(self.select(*types, start=start, stop=stop, chunks=chunks, frozen=frozen)))()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Events | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __json__(self) -> list[Event[Any]]:
        return list(self)

    def __repr__(self) -> str:
        return f"<{len(self)} events>"


def blob_of(events: Events, digest: str) -> bytes:
    """Return the bytes of an image or a file that one of `events` names."""
    return events._prefix().blob(digest)  # noqa: SLF001


def blobs_of(events: Events, digests: list[str]) -> dict[str, bytes]:
    """Return the bytes of several images or files at once. Any that is missing or damaged is left out."""
    return events._prefix().blobs(digests)  # noqa: SLF001
