"""turnlog's own JSON Lines export, which comes back exactly as it was."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ..log.admission import admit
from ..operations import jsonl
from ..sessions.bulk import NewSession
from .files import LogFile
from .source import Converter, Source, Warn


def recognises(head: list[Any]) -> bool:
    return any(map(jsonl.is_header, head))


def sources(file: LogFile, head: list[Any], warn: Warn) -> Iterator[Source]:
    with file.open(warn) as (stream, report):
        for session in jsonl.read_sessions(stream, warn):
            yield Source(session.header, partial(_records, session), _Verbatim, once=file.cleanup)
            report()


def _records(session: NewSession, warn: Warn) -> Iterator[tuple[int, Any]]:
    events: Any = session.events
    return ((0, (event.type, event.time, event.data)) for event in events)


class _Verbatim(Converter):
    PREFIX = "turnlog/"

    def take(self, record: Any) -> None:
        event_type, time, data = record
        self.log.put(admit(event_type, data, check_custom=False), time, measure=False)
