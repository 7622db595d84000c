"""Reading and writing one session's JSONL file.

While its session is open, a file is only appended to. The one exception is that a torn last line, which a crash
left half written, is cut off.
"""

import hashlib
import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..formats.json_lines import BadLine, decode_json
from ..formats.jsonl import event_lines, header_line, is_header, parse_event, read_sessions
from ..formats.private_files import sync_folder
from ..log.errors import CorruptLog, InvalidInput, InvalidState, SessionBusy, StorageError
from ..log.events import Event
from ..log.view import LogView
from ..sessions.ownership.bulk_import import NewSession
from ..sessions.session import Session
from ..storage.backends.sqlite.file_locks import FileLock

_PLAIN = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9][a-z0-9_-]{0,99}")


def file_name(id: str) -> str:
    """Return a file name that no other id gets, even on a file system that ignores case or reserves names."""
    if _PLAIN.fullmatch(id):
        return f"{id}.jsonl"
    readable = re.sub("[^a-z0-9]+", "-", id.lower())[:40].strip("-")
    return f"{readable or 'session'}~{hashlib.sha256(id.encode()).hexdigest()[:32]}.jsonl"


def load_jsonl(path: str | os.PathLike[str]) -> NewSession:
    """Return a file's header and its events. The events are read lazily, and can be a new session's seed.

    A torn last line is left out. Any other damage raises `CorruptLog`, with the number of its line.
    """

    def refuse(bad: BadLine) -> None:
        if not bad.torn:
            raise CorruptLog(f"in {path}, {bad}. `turnlog import` reads what is left of such a file.")

    def contents() -> Iterator[Any]:
        with _reading(path), open(path, "rb") as stream:
            sessions = read_sessions(stream, refuse)
            if (session := next(sessions, None)) is None:
                raise InvalidInput(f"{path} holds no session.")
            yield session.header
            yield from session.events
            if next(sessions, None) is not None:
                raise InvalidInput(f"{path} holds more than one session. Read it with `turnlog import`.")

    parts = contents()
    return NewSession(next(parts), parts)


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn an `OSError` in the block into a `StorageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}.") from error


class Ending:
    """The end of a session's file, found without reading the rest.

    `size` counts the bytes up to the end of the last whole line, without its line break. `last` is the event on
    that line, if any, and `count` is the number of events in the file.
    """

    def __init__(self, path: Path) -> None:
        self.size = 0
        self.last: Event[Any] | None = None
        with _reading(path):
            # A folder must fail to open, though Windows gives it the size of an empty file.
            if path.is_dir() or (path.exists() and path.stat().st_size):
                with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    self._find(path, content)
        self.count = 0 if self.last is None else self.last.seq + 1

    def agrees_with(self, log: LogView) -> bool:
        """Return whether `log` has the file's last event. Its data may differ, since redaction rewrites that."""
        return self.last is None or (self.count <= log.seq and same_event(self.last, log.events[self.last.seq]))

    def _find(self, path: Path, content: mmap.mmap) -> None:
        """Search backwards for the last whole line, past blank lines and a torn one, and set `size` and `last`."""
        stop = len(content)
        while stop > 0:
            start = content.rfind(b"\n", 0, stop) + 1
            line = content[start:stop].rstrip()
            try:
                record = decode_json(line)
            except ValueError:
                if not line or (stop == len(content) and b"\r" not in line):  # A CR means that it is many lines.
                    stop = start - 1
                    continue
                record = None
            self.size, self.last = start + len(line), parse_event(record)
            if self.last is None and not (is_header(record) and not content[:start].strip()):
                if b"\r" in line:
                    raise CorruptLog(f"{path} has lines that end in a carriage return alone. Save it with line feeds.")
                for _ in load_jsonl(path).events:  # This raises, and names the first damaged line.
                    pass
            return


def same_event(ours: Event[Any], theirs: Event[Any]) -> bool:
    """Return whether two events could be the same one, before and after a redaction.

    Redaction can change the data and rename a type of the user's own, but it never changes a time.
    """
    return ours.time == theirs.time and (ours.type == theirs.type or "redacted_" in ours.type + theirs.type)


def lock_of(path: Path) -> FileLock:
    """Take the lock that whoever changes a file must hold. Close the result to release it."""
    while True:
        with ExitStack() as held:
            lock = held.enter_context(closing(FileLock(str(path.parent / ".locks" / path.stem))))
            if not lock.try_acquire():
                raise SessionBusy(f"{path} is being written by another store or process. Close its session there.")
            if os.fstat(lock.fd).st_nlink:  # Otherwise its last holder removed it after it was opened here.
                held.pop_all()
                return lock


def remove_lock(lock: FileLock) -> None:
    """Delete a lock that is held, and is no longer needed. Its name would keep a deleted session's id."""
    if sys.platform == "win32":  # An open file cannot be deleted there, which also protects its next holder.
        lock.close()
    with suppress(PermissionError, FileNotFoundError):
        os.unlink(lock.path)


class SessionFile:
    """The only writer of a file. One thread may use it at a time. `count` is how many events the file has."""

    def __init__(self, path: Path, session: Session, lock: FileLock) -> None:
        self.path, self.session, self.lock = path, session, lock
        self.is_recorded = False
        """Whether the store's record of mirrors is known to have this file."""
        ending = Ending(path)
        if not ending.agrees_with(session):
            raise InvalidState(
                f"{path} has events that session {session.id!r} lacks in this store. Load them first with the "
                "plugin's restore(), or move the file away."
            )
        # A file with no events is written afresh, since this session's header may be another.
        self.count, self._size = ending.count, ending.size if ending.count else 0
        self._synced = (self.count, self._size)
        """The count and size to go back to after a failed write. The size leaves out the last line break."""
        self._unsynced, self._trimmed = True, False
        self._blobs: set[str] = set()

    def write(self, stop: int, *, sync: bool) -> None:
        """Append the events before seq `stop`. After a failure, the next call rewrites all since the last sync."""
        if self._trimmed and stop <= self.count and not (sync and self._unsynced):
            return
        try:
            with open(self.path, "r+b", opener=self._open) as stream:
                stream.seek(self._size)
                if not self._trimmed:
                    stream.truncate()
                    stream.write(b"\n" if self._size else header_line(self.session.header))
                stream.writelines(self._lines(stop))
                stream.flush()
                if sync:
                    os.fsync(stream.fileno())
                    if not self._synced[1]:
                        sync_folder(self.path.parent)
                self.count, self._size = max(stop, self.count), stream.tell()
        except BaseException:
            (self.count, self._size), self._trimmed = self._synced, False
            self._blobs.clear()
            raise
        self._trimmed, self._unsynced = True, not sync
        if sync:
            self._synced = (self.count, self._size - 1)

    def _lines(self, stop: int) -> Iterable[bytes]:
        return event_lines(self.session, self.session.events.select(start=self.count, stop=stop), self._blobs)

    def _open(self, path: str, flags: int) -> int:
        """Open the file, creating it only if nothing was written yet. Otherwise it would start with a hole."""
        return os.open(path, flags if self._size else flags | os.O_CREAT, 0o600)
