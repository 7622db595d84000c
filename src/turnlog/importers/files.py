"""Finding the files to import, and reading one as often as it takes."""

import io
import os
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..formats.json_lines import MAX_LINE_SIZE, read_lines
from ..log.events import now_ms
from . import compressed
from .fast_admit import MAX_NESTING
from .source import Warn
from .temporary_files import TemporaryFiles
from .untidy_lines import whole_records

_LOG = re.compile(r"\.(jsonl|ndjson|json)(\.zstd?)?$", re.IGNORECASE)
_DSH_LOG = re.compile(r"session(?:\.v(\d+))?\.jsonl(?:\.zstd)?")
_SIDE_FILE = re.compile(r"(^|/)(sessions-index\.json|tool-results/[^/]*|subagents/(.*/)?journal\.jsonl)$|\.meta\.json$")
"""Claude Code keeps these files beside its transcripts."""
_BUFFER = 256 * 1024


def files_in(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yield the session logs under a folder.

    A folder's own files come before those of its subfolders, which puts sessions before their subagents.
    """
    for root, folders, names in os.walk(folder, onerror=on_error):
        folders.sort()
        # dsh leaves the older file in place when it migrates a session.
        versions = {name: int(found[1] or 0) for name in names if (found := _DSH_LOG.fullmatch(name))}
        newest = max(versions.values(), default=0)
        paths = [
            Path(root, name) for name in sorted(names) if _LOG.search(name) and versions.get(name, newest) == newest
        ]
        yield from (
            path for path in paths if not _SIDE_FILE.search(path.as_posix()) and (path.is_file() or not path.exists())
        )


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


class LogFile:
    """A file to import, plain or zstd, that can be read many times.

    `advanced` is called with the number of its bytes that have been read. `cache` lasts for the whole import, and
    holds what a format has learned of the files around this one.
    """

    def __init__(
        self, path: Path, cleanup: TemporaryFiles, advanced: Callable[[int], object], cache: dict[Hashable, Any]
    ) -> None:
        self.path, self.cache = path, cache
        self.stem = _LOG.sub("", os.fsencode(path.name).decode(errors="replace")) or "session"
        self.cleanup = cleanup
        """This stack holds temporary files, and is closed when the file has been imported."""
        self._advanced = advanced
        self._open: Callable[[int], BinaryIO] = lambda buffer_size: path.open("rb", buffer_size)
        if path.is_file():
            self.modified = max(path.stat().st_mtime_ns // 1_000_000, 0)
        else:  # A pipe can be read only once.
            copy = cleanup.new()
            with path.open("rb") as pipe:
                while piece := pipe.read(_BUFFER):
                    copy.append(piece)
            self._open, self.modified = copy.open, now_ms()
        with self._open(io.DEFAULT_BUFFER_SIZE) as file:
            self._compressed = file.read(len(compressed.MAGIC)) == compressed.MAGIC
            if self._compressed:
                file.seek(0)
                compressed.refuse_bomb(file)

    def other(self, path: Path) -> "LogFile":
        """Return another file that holds part of this one's session."""
        return LogFile(path, self.cleanup, lambda at: None, self.cache)

    @contextmanager
    def open(self, warn: Warn) -> Iterator[tuple[BinaryIO, Callable[[], object]]]:
        """Open the file, and give its decompressed stream and a function that reports progress."""
        with self._open(_BUFFER) as file:
            yield compressed.decompressed(file, warn) if self._compressed else file, lambda: self._advanced(file.tell())

    def records(self, warn: Warn, max_size: int = MAX_LINE_SIZE) -> Iterator[tuple[int, Any]]:
        """Yield each line's number and JSON value, from the start of the file."""
        with self.open(warn) as (stream, report):
            for record in read_lines(stream, warn, max_size=max_size, max_depth=MAX_NESTING, recover=whole_records):
                if not record[0] % 1024:
                    report()
                yield record
