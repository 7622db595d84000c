"""Our JSON Lines format: a header, and then a line for each event. docs/exporting.md specifies it.

A file stands alone. It has a fork's inherited events, and each blob where it is first named.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

import msgspec

from ..log.attachments import inline_blobs
from ..log.boundary import MAX_EVENT_SIZE
from ..log.errors import BlobNotFound, InvalidEvent, InvalidInput, UnsupportedFormat
from ..log.events import Event, typed_payload
from ..log.header import FORMAT_VERSION, SessionHeader, is_time
from ..log.printable import safe_json
from ..log.values import decode_frozen, thaw, to_json
from ..log.view import LogView
from ..log.vocabulary import CHUNK, HISTORY_TYPES
from ..sessions.bulk import NewSession
from .files import in_pieces
from .lines import BadLine, LineSource, read_lines
from .mending import Mender

OnDamage = Callable[[BadLine], object]

_FORMAT = "turnlog"
_MAX_LINE_SIZE = 6 * MAX_EVENT_SIZE + 4096
"""JSON may need six bytes for a character."""
_MOST_LOST = 1_000_000
_ENCODE = msgspec.json.Encoder().encode


def is_header(record: object) -> bool:
    """Whether a decoded line starts a session in this format."""
    return type(record) is dict and record.get("format") == _FORMAT


def header_line(header: SessionHeader) -> bytes:
    return safe_json(to_json({"format": _FORMAT, **thaw(header)})) + b"\n"


def event_lines(log: LogView, events: Iterable[Event[Any]], written: set[str]) -> Iterator[bytes]:
    """Whole lines, many at a time. `written` has the hashes of the blobs that the file holds, and is added to."""
    return map(safe_json, in_pieces(_ENCODE(event) + b"\n" for event in _with_blobs(log, events, written)))


def _with_blobs(log: LogView, events: Iterable[Event[Any]], written: set[str]) -> Iterator[Event[Any]]:
    def load(digest: str) -> bytes | None:
        if digest not in written:
            with suppress(BlobNotFound):
                body = log.blob(digest)
                written.add(digest)
                return body
        return None

    for event in events:
        if event.type in HISTORY_TYPES:
            yield Event(event.type, event.seq, event.time, inline_blobs(event.type, event.data, load))
        else:
            yield event


def read_sessions(stream: LineSource, on_damage: OnDamage) -> Iterator[NewSession]:
    """The sessions of a file, or of several joined. Use each one's events before asking for the next.

    Each bad line goes to `on_damage`, and a `turnlog/lost` event takes the place of each missing one.
    """
    headers, bad_lines = 0, set[int]()

    def report(bad: BadLine) -> None:
        bad_lines.add(bad.number)
        on_damage(bad)

    def section(line: tuple[int, Any]) -> int:
        nonlocal headers
        headers += is_header(line[1])
        return headers

    for _, lines in groupby(read_lines(stream, report, max_size=_MAX_LINE_SIZE), section):
        number, record = next(lines)
        try:
            header = parse_header(record)
        except InvalidInput as error:
            on_damage(BadLine(number, f"{error}, so the events after it were left out"))
        else:
            yield NewSession(header, _events(header, lines, report, bad_lines))  # noqa: B031 - the rest of the group


def parse_header(record: object) -> SessionHeader:
    """Raises `InvalidInput`, or `UnsupportedFormat` for the header of a later version."""
    if not isinstance(record, dict) or not is_header(record):
        raise InvalidInput("it is not a session's header")
    if type(version := record.get("version")) is int and version > FORMAT_VERSION:
        raise UnsupportedFormat(
            f"this file has format version {version}, and this turnlog reads version {FORMAT_VERSION}. Upgrade turnlog."
        )
    try:
        header = msgspec.convert(record, SessionHeader, dec_hook=decode_frozen)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"it is not a valid header ({error})") from None
    if not is_time(header.created_at):
        raise InvalidInput("its createdAt is not a time")
    return header


def parse_event(record: Any) -> Event[Any] | None:
    """None if a decoded line does not have the four fields of an event."""
    with suppress(TypeError, KeyError):
        event: Event[Any] = Event(record["type"], record["seq"], record["time"], record["data"])
        if type(event.seq) is int and event.seq >= 0:
            return event
    return None


def _events(
    header: SessionHeader, lines: Iterable[tuple[int, Any]], on_damage: OnDamage, bad_lines: set[int]
) -> Iterator[Event[Any]]:
    def parsed() -> Iterator[tuple[int, Any]]:
        for number, record in lines:
            if (event := parse_event(record)) is None:
                on_damage(BadLine(number, "it is not an event"))
            else:
                yield number, event
        yield 0, None

    mender, lost, previous = Mender(header.created_at), 0, 0
    for (number, event), (_, following) in pairwise(parsed()):
        if gap := event.seq - mender.count:
            # A jump that the next line does not follow is a damaged seq, which must not cost the lines after it.
            if gap < 0 or lost + gap > _MOST_LOST or (following and mender.count <= following.seq <= event.seq):
                on_damage(BadLine(number, f"it has seq {event.seq}, where {mender.count} was due"))
                continue
            if bad_lines.isdisjoint(range(previous + 1, number)):
                on_damage(BadLine(number, f"seqs {mender.count} to {event.seq - 1} are missing before it"))
            lost += gap
            yield from mender.fill(event.seq)
        try:
            if event.type == CHUNK and is_time(event.time):
                typed_payload(CHUNK, event.data)  # Most events are chunks, and the store will walk them anyway.
                mender.passed(event)
            else:
                mender.admit(event)
        except InvalidEvent as error:
            on_damage(BadLine(number, str(error).rstrip(".")))
        else:
            previous = number
            yield event
    if 0 < header.inherited_event_count - mender.count <= _MOST_LOST:
        on_damage(BadLine(max(previous, 1), f"inherited events are missing from seq {mender.count} on"))
        yield from mender.fill(header.inherited_event_count)
