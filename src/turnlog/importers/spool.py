"""Records set aside in a temporary file: those of a second session, met while reading the first."""

from array import array
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

from ..storage.encoding.codec import decoder, encode
from .temporary_files import TemporaryFile, TemporaryFiles

_RECORD = decoder(tuple[int, Any])


class Spool:
    """A spool keeps records in a temporary file, grouped by a key for each session."""

    def __init__(self, cleanup: TemporaryFiles) -> None:
        self.keys: dict[Hashable, array[int]] = {}
        """This holds, for each key, the offset and the size of each of its records."""
        self._cleanup = cleanup

    def add(self, key: Hashable, line: int, record: Any) -> None:
        encoded = encode((int(line), record))
        self.keys.setdefault(key, array("q")).extend((self._file.size, len(encoded)))
        self._file.append(encoded)

    def records(self, key: Hashable, warn: object = None) -> Iterator[tuple[int, Any]]:
        places = iter(self.keys.get(key, ()))
        for offset, size in zip(places, places, strict=True):
            yield _RECORD.decode(self._file.read(offset, size))

    @cached_property
    def _file(self) -> TemporaryFile:
        return self._cleanup.new()
