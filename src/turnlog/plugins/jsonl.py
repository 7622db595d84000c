"""A plugin that mirrors each session in a JSONL file, which is written shortly after the session.

The event listener only notes that a file is behind. The events to write are read back from the session, so a seed,
a fork's prefix and repair's events need no special case. Only committed events are written, so a file is never
ahead of its store, and a crash cannot make the two diverge.

Each file is in the store's record of mirrors. A redaction or a deletion that happened while the plugin was not
listening is therefore noticed before the file is used again.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from ..log.errors import InvalidInput, InvalidState, SessionBusy, SessionNotFound, StorageError, TurnlogError
from ..log.header import check_id
from ..log.values import FrozenDict
from ..maintenance.redact.report import Redacted
from ..runtime.garbage_collection import collecting
from ..runtime.late_exits import run_later
from ..runtime.os_fork import ProcessLock, take_part
from ..runtime.sync_async import twin
from ..sessions.read.views import SessionView
from ..sessions.session import Session
from ..store.store import SessionStore
from . import erasing
from .session_file import Ending, SessionFile, file_name, load_jsonl, lock_of, remove_lock, same_event

logger = logging.getLogger("turnlog")

_WRITE_DELAY = 0.05


class JsonlPlugin:
    """This plugin keeps a file in `folder` for each session that `store` opens, until the plugin is closed.

    A file is synced by the session's `flush` and `close`, which raise if that fails. The files are not encrypted,
    so an encrypted store is refused unless `plain_text` is set.
    """

    _lock = ProcessLock(lambda: threading.Lock())
    _opening = ProcessLock(lambda: threading.RLock())
    """This is held from locking a file until it is unlocked or attached, so our own threads queue for the file."""

    def __init__(self, store: SessionStore, folder: str | os.PathLike[str], *, plain_text: bool = False) -> None:
        if store.encrypted and plain_text is not True:
            raise InvalidInput(
                "this store is encrypted, and the JSONL plugin would write its sessions out in plain text. "
                "Pass plain_text=True if you want that, or keep an encrypted backup with `turnlog copy`."
            )
        self._store, self._folder = store, Path(folder).expanduser().resolve()
        try:
            for each in (self._folder, self._folder / ".locks"):
                each.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"cannot keep sessions in {folder}: {error.strerror}.") from error
        self._start_afresh()
        take_part(self)
        with ExitStack() as stack:
            stack.callback(self._detach_all)
            stack.enter_context(store.on("session/created", self._attach))
            stack.enter_context(store.on("session/event", self._mark_behind))
            stack.enter_context(store.on("session/flush", self._sync))
            stack.enter_context(store.on("session/disposed", self._detach))
            stack.enter_context(store.on("session/rewritten", self._rewritten))
            stack.enter_context(store.on("session/deleted", self._deleted))
            stack.enter_context(store.on("store/redacted", self._redacted))
            self._adopt_files()
            self._catch_up()
            for session in store.live():
                self._attach(session)
            self._registrations = stack.pop_all()

    def path(self, id: str) -> Path:
        """Return where a session's file is, or would be."""
        check_id(id)
        return self._folder / file_name(id)

    def restore(self, id: str | None = None) -> list[str]:
        """Load one file, or every file, that has more events than the store has. Return the ids that were loaded.

        If a file cannot be loaded the others still are, and then the first failure is raised.
        """
        paths = self._paths() if id is None else [self.path(id)]
        loaded, failures = [], []
        for path in paths:
            try:
                loaded.append(self._restore(path))
            except TurnlogError as error:
                failures.append(error)
        _raise_first(failures)
        return [id for id in loaded if id is not None]

    def close(self) -> None:
        """Sync every file, and stop following the store.

        If the garbage collector calls this, as it frees a generator, it returns at once and another thread does the
        work.
        """
        if collecting():  # This thread may be inside a transaction, or hold any lock that closing needs.
            run_later(self._registrations.close)
        else:
            self._registrations.close()

    arestore, aclose = twin(restore), twin(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, child: bool) -> None:
        if child:  # The child's copies of the file locks would outlive the parent.
            for file, _ in self._files.values():
                file.lock.close()
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._files: dict[Session, tuple[SessionFile, threading.RLock]] = {}
        self._behind: set[Session] = set()
        self._writing_behind = False
        self._restoring: set[str] = set()

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("*.jsonl"))

    def _attach(self, session: Session) -> None:
        """Lock a live session's file, bring it up to date, and start writing to it."""
        path = self.path(session.id)
        with self._opening, ExitStack() as held:
            lock = held.enter_context(closing(lock_of(path)))
            erasing.bring_up_to_date(self._store, path)
            self._files[session] = (SessionFile(path, session, lock), threading.RLock())
            held.pop_all()
        self._mark_behind(session)

    def _change(self, path: Path, change: Callable[[SessionStore, Path], object]) -> None:
        """Call `change` under a file's lock. A live session's file is skipped, since `_attach` has updated it."""
        with self._opening:
            for session, (file, _) in list(self._files.items()):
                if file.path == path:
                    if self._store.get_live(session.id) is session:
                        return
                    self._detach(session)  # It has closed, but `session/disposed` has not reached us yet.
            with closing(lock_of(path)) as lock:
                change(self._store, path)
                if not path.exists():
                    remove_lock(lock)

    def _adopt_files(self) -> None:
        """Record as mirrors the files of this store's sessions that are not yet recorded, such as 0.1.0's."""
        found = {}
        for path in self._paths() if self._store.list(limit=1) else ():
            with suppress(TurnlogError):  # Whoever uses such a file is told what is wrong with it.
                if self._store.mirrors.state(str(path)) is None:
                    stored = erasing.source_of(self._store, path)
                    if stored is not None and erasing.was_redacted(stored):
                        self._change(path, erasing.bring_up_to_date)
                    elif stored is not None:
                        found[str(path)] = stored
        self._store.mirrors.record(found)

    def _catch_up(self) -> None:
        """Update each file in the folder whose session was rewritten or deleted while nobody listened."""
        for path in map(Path, self._store.mirrors.outdated()):
            try:
                if path.parent == self._folder:
                    self._change(path, erasing.bring_up_to_date)
            except TurnlogError as error:
                logger.warning("%s is out of date, and stays so for now: %s", path, error)

    def _rewritten(self, id: str) -> None:
        if self.path(id).exists():
            self._change(self.path(id), erasing.bring_up_to_date)

    def _deleted(self, id: str) -> None:
        # A file that is current is that of a new session with the same id.
        if id not in self._restoring and self._store.mirrors.state(str(self.path(id))) != "current":
            self._change(self.path(id), erasing.remove)

    def _redacted(self, secret: str, dry_run: bool) -> Redacted:
        """Redact the files that have events which the store lacks, such as those that were never restored."""
        sessions, unreached = list[str](), dict[str, str]()

        def redact(store: SessionStore, path: Path) -> None:
            if not dry_run:
                erasing.bring_up_to_date(store, path)
            if path.exists() and not dry_run:
                erasing.trim(path)
            if Ending(path).size and erasing.source_of(store, path) is None:
                report = erasing.redact_alone(path, secret, dry_run=dry_run)
                sessions.extend(report.sessions)
                unreached.update(report.unreached)
                if not dry_run and store.mirrors.state(str(path)) == "rewritten":
                    store.mirrors.forget(str(path))

        for path in self._paths():
            try:
                try:
                    self._change(path, redact)
                except SessionBusy:  # That matters only if the secret is in it.
                    report = erasing.redact_alone(path, secret, dry_run=True)
                    if report.sessions or report.unreached:
                        raise
            except TurnlogError as error:
                unreached[str(path)] = f"could not be changed: {str(error).rstrip('.')}"
        if not dry_run:
            self._catch_up()
        return Redacted(tuple(sessions), FrozenDict(unreached), dry_run)

    def _mark_behind(self, session: Session, event: Any = None) -> None:
        """Note that a session's file lacks events, and start the background thread if it is not running."""
        with self._lock, suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
            self._behind.add(session)
            if not self._writing_behind:
                threading.Thread(target=self._write_behind, name="turnlog-jsonl", daemon=True).start()
                self._writing_behind = True

    def _write_behind(self) -> None:
        """Write the files that are behind, every 50 ms, and end when none is."""
        while True:
            time.sleep(_WRITE_DELAY)
            with self._lock:
                sessions, self._behind = self._behind, set()
                if not sessions:
                    self._writing_behind = False
                    return
            for session in sessions:
                try:
                    self._write(session, sync=False)
                except Exception as error:
                    logger.warning("%s The next flush tries again.", error)

    def _sync(self, session: Session) -> None:
        self._write(session, sync=True)

    def _write(self, session: Session, *, sync: bool, last: bool = False) -> None:
        """Write a session's committed events to its file. With `last`, release the file even if that fails."""
        if (attached := self._files.get(session)) is None:
            return
        file, writing = attached
        with writing:
            if session not in self._files:
                return
            try:
                if (stored := self._stored(session)) is not None:
                    file.write(min(stored.seq, session.seq), sync=sync)
                    if not file.is_recorded and self._store.mirrors.state(str(file.path)) != "current":
                        self._store.mirrors.record({str(file.path): stored})
                    file.is_recorded = True
                # A store that erased the session could not remove the file, since it is locked here.
                if last and self._store.mirrors.state(str(file.path)) == "deleted":
                    erasing.remove(self._store, file.path)
                    remove_lock(file.lock)
            except OSError as error:
                raise StorageError(
                    f"session {session.id!r} was not written to {file.path}: {error.strerror}."
                ) from error
            finally:
                if last:
                    del self._files[session]
                    file.lock.close()

    def _stored(self, session: Session) -> SessionView | None:
        """Return a live session as it is stored, or None if it was erased, or a listener vetoed its creation."""
        with suppress(SessionNotFound):
            stored = self._store.read(session.id)
            return stored if stored.header == session.header else None
        return None

    def _detach(self, session: Session) -> None:
        self._write(session, sync=True, last=True)

    def _detach_all(self) -> None:
        failures = []
        for session in list(self._files):
            try:
                self._detach(session)
            except TurnlogError as error:
                failures.append(error)
        _raise_first(failures)

    def _restore(self, path: Path) -> str | None:
        """Load a file into the store, in place of any shorter copy. Return its id, or None if it added nothing."""
        if self._store.mirrors.state(str(path)) not in (None, "current"):
            self._change(path, erasing.bring_up_to_date)
        ending = Ending(path)
        if not ending.size:
            return None
        session = load_jsonl(path)
        id = session.header.id
        if path != self.path(id):
            raise InvalidInput(f"{path} holds session {id!r}, so it must be named {self.path(id).name}.")
        with suppress(SessionNotFound):
            stored = self._store.read(id)
            if ending.agrees_with(stored):
                return None
            # Reading to the end finds any damage while the store still has its copy.
            rest = iter(load_jsonl(path).events)
            start: list[Any] = list(islice(rest, max(stored.last_seq, 0), stored.seq))
            if not (sum(1 for _ in rest) and all(same_event(event, stored.events[-1]) for event in start)):
                raise InvalidState(f"{path} and session {id!r} in this store have gone different ways. Remove one.")
            self._store.mirrors.forget(str(path))
            self._restoring.add(id)
            try:
                self._store.delete(id)
            finally:
                self._restoring.discard(id)
        (imported,) = self._store.import_sessions([session])
        if imported.status == "failed":
            raise InvalidInput(f"{path} cannot be loaded: {imported.error}")
        self._store.mirrors.record({str(path): self._store.read(id)})
        return id


def _raise_first(failures: list[TurnlogError]) -> None:
    """Raise the first failure, if there is one, and log the others."""
    for error in failures[1:]:
        logger.error("%s", error)
    if failures:
        raise failures[0]
