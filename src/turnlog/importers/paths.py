"""Importing files and folders. A file that fails does not stop the others."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from ..formats.jsonl import Naming
from ..log.errors import CorruptLog, StorageError, TurnlogError
from ..log.strict_json import clean_text
from ..runtime.sync_async import upkeep_twin
from ..sessions.ownership.bulk_import import Loader
from ..store.store import SessionStore, live_sessions_of
from .builder import Warnings
from .copied_replies import CopiedReplies
from .detect import NotALog, sources_in
from .files import LogFile, files_in, is_json
from .reimport import place_parts
from .source import Source
from .temporary_files import TemporaryFiles

_Path: TypeAlias = str | os.PathLike[str]


class ImportedSession(msgspec.Struct, frozen=True):
    """One session that was imported from the file `source`.

    Its stored log has `events` events, and this import wrote `added` of them. If it is `outdated`, an earlier
    release converted it, and `reconvert=True` would change it.
    """

    id: str
    source: str
    events: int
    added: int
    warnings: tuple[str, ...]
    outdated: bool = False


class ImportFailure(msgspec.Struct, frozen=True):
    """A file or folder, or a session in one, that could not be imported, and the reason."""

    source: str
    error: str


class ImportReport(msgspec.Struct, frozen=True):
    """The result of `import_paths`: the sessions that it found, and what it could not import.

    `skipped` lists the JSON objects that lay among the logs in a folder, and were not read.
    """

    sessions: tuple[ImportedSession, ...]
    failures: tuple[ImportFailure, ...]
    skipped: tuple[str, ...] = ()


class _Found(NamedTuple):
    """A file to import. It is `named` if the caller gave its path, and not its folder's."""

    path: Path
    size: int
    named: bool
    beside_logs: bool


def import_paths(
    store: SessionStore,
    paths: _Path | Iterable[_Path],
    *,
    reconvert: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> ImportReport:
    """Import every session in these files and folders. `progress(done, total)` is called with counts of bytes.

    With `reconvert`, a session that an earlier release imported is replaced by a fresh conversion of its file.
    What is wrong with a file is in the report. Only a failure of the store itself is raised.
    """
    with Loader(live_sessions_of(store)) as loader:
        run = _Run(loader, CopiedReplies(live_sessions_of(store).db, loader), reconvert, encrypted=store.encrypted)
        files = list(run.find([paths] if isinstance(paths, str | os.PathLike) else paths))
        done, total = 0, sum(file.size for file in files)
        report = progress or (lambda done, total: None)
        for file in files:
            run.import_file(file, lambda at: report(done + min(at, file.size), total))  # noqa: B023 - used at once
            done += file.size
            report(done, total)
    result = run.report()
    for session in result.sessions:
        tags, title = run.new_namings.pop(session.id, Naming())
        if tags:
            store.tag(session.id, add=tags)
        if title is not None:
            store.set_title(session.id, title)
    return result


aimport_paths = upkeep_twin(import_paths)


class _Run:
    """One call of `import_paths`, with the results that it has gathered so far."""

    def __init__(self, loader: Loader, copies: CopiedReplies, reconvert: bool, *, encrypted: bool) -> None:
        self._encrypted = encrypted
        self._loader, self._copies, self._reconvert = loader, copies, reconvert
        self._cache: dict[Hashable, Any] = {}
        self._skipped: list[str] = []
        self._sessions: list[tuple[ImportedSession, slice]] = []
        """Each session is paired with the slice of the loader's outcomes that says whether it was stored."""
        self.new_namings: dict[str, Naming] = {}
        """The tags and title for each session that this run creates. One that was there keeps those that it has."""
        self._failures: list[ImportFailure] = []
        self._stored_as: dict[str | None, str] = {}
        """This maps a session's id in its file to its stored id, which differs if the first was taken.

        A child uses it to name the right parent.
        """

    def find(self, paths: Iterable[_Path]) -> Iterator[_Found]:
        for given in (Path(os.path.expanduser(path)) for path in paths):
            folder = os.path.isdir(given)
            found = list(files_in(given, lambda error: self._fail(error.filename, error))) if folder else [given]
            if not found:
                self._fail(given, "this folder holds no session logs.")
            has_logs = not all(map(is_json, found))
            for path in found:
                try:
                    yield _Found(path, path.stat().st_size, not folder, has_logs and is_json(path))
                except (OSError, ValueError) as error:
                    self._fail(path, error)

    def import_file(self, found: _Found, advanced: Callable[[int], object]) -> None:
        path, warnings, before = found.path, Warnings(), len(self._sessions)
        try:
            with TemporaryFiles(encrypted=self._encrypted) as cleanup:
                file = LogFile(path, cleanup, advanced, self._cache)
                for source in sources_in(file, warnings.add, beside_logs=found.beside_logs):
                    self._import(path, source, warnings)
        except NotALog as error:
            if found.beside_logs and error.opening == b"{":
                self._skipped.append(_name(path))
            elif found.named or error.opening:  # Agents leave empty files in their folders.
                self._fail(path, error)
        except (OSError, TurnlogError) as error:
            self._fail(path, error)
        if left := warnings.take():
            if len(self._sessions) == before:
                self._fail(path, "; ".join(left))
            else:
                last, outcomes = self._sessions[-1]
                self._sessions[-1] = replace(last, warnings=(*last.warnings, *left)), outcomes

    def report(self) -> ImportReport:
        sessions = []
        for session, outcomes in self._sessions:
            if all(outcome.status == "created" for outcome in self._loader.outcomes[outcomes]):
                sessions.append(session)
            else:
                self._fail(session.source, f"someone else changed session {session.id!r} meanwhile. Import it again.")
        return ImportReport(tuple(sessions), tuple(self._failures), tuple(self._skipped))

    def _import(self, path: Path, first: Source, warnings: Warnings) -> None:
        """Import a session, and then the forks and subagents that its records turn out to hold."""
        waiting = [first]
        while waiting:
            start = len(self._loader.outcomes)
            source = waiting.pop()
            if (parent := self._stored_as.get(source.header.parent_session)) and source is first:
                source = dataclasses.replace(source, header=replace(source.header, parent_session=parent))
            try:
                parts = place_parts(self._loader, source, self._copies, reconvert=self._reconvert)
            except TurnlogError as error:
                self._copies.forget()
                self._fail(path, error)
                continue
            self._stored_as[source.header.id] = parts[0].header.id
            if source.naming != Naming() and len(self._loader.outcomes) > start:
                self.new_namings[parts[0].header.id] = source.naming
            for placed in parts:
                notes = (*warnings.take(), *placed.reading.log.warnings.take(), *filter(None, [placed.note]))
                session = ImportedSession(
                    placed.header.id, _name(path), placed.events, placed.added, notes, placed.outdated
                )
                self._sessions.append((session, slice(start, len(self._loader.outcomes))))
                waiting += reversed(list(placed.other_sessions()))

    def _fail(self, path: _Path, error: Exception | str) -> None:
        """Report a file's failure, or raise the error if it is the store that failed."""
        if isinstance(error, StorageError) and not isinstance(error, CorruptLog):
            raise error
        reason = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)
        self._failures.append(ImportFailure(_name(path), clean_text(reason)))


def _name(path: _Path) -> str:
    return clean_text(os.fspath(path))
