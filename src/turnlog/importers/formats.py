"""Recognising a file's format by its first records."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, Protocol

from . import dsh
from .files import LogFile
from .source import Source, UnreadableFile, Warn

_HEAD, _MOST_DAMAGE = 50, 1000


class _Format(Protocol):
    def recognises(self, head: list[Any]) -> bool: ...
    def sources(self, file: LogFile, head: list[Any], warn: Warn) -> Iterable[Source]: ...


_FORMATS: list[_Format] = [dsh]


def sources_in(file: LogFile, warn: Warn, *, lenient: bool) -> Iterable[Source]:
    if lenient:
        return ()
    head = [record for _, record in islice(file.records(lambda damage: None), _HEAD)]
    for format in _FORMATS:
        if head and format.recognises(head):
            return format.sources(file, head, warn)
    raise UnreadableFile("it is not a session log in any format that turnlog reads.")
