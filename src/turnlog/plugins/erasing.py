"""Applying redactions, chunk pruning and deletions to the JSONL plugin's files.

The caller of any function here that changes a file holds that file's lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from ..formats.jsonl import event_lines, header_line
from ..formats.private_files import sync_folder, write_whole
from ..log.errors import InvalidInput, SessionNotFound, StorageError
from ..maintenance.redact.report import Redacted, RedactionIncomplete
from ..sessions.read.views import SessionView
from ..store.store import SessionStore
from ..store.store import open as open_store
from .session_file import Ending, load_jsonl


def bring_up_to_date(store: SessionStore, path: Path) -> None:
    """Rewrite or remove a file if any process has rewritten or deleted its session."""
    state = store.mirrors.state(str(path))
    if state == "deleted" or (state == "rewritten" and not path.exists()):
        remove(store, path)
    elif state != "current" and (stored := source_of(store, path)) is not None:
        if state == "rewritten" or was_redacted(stored):
            write_afresh(path, stored)
        store.mirrors.record({str(path): stored})


def remove(store: SessionStore, path: Path) -> None:
    """Delete a file, and take it out of the store's record of mirrors."""
    with _changing(path):
        path.unlink(missing_ok=True)
        sync_folder(path.parent)
    store.mirrors.forget(str(path))


def source_of(store: SessionStore, path: Path) -> SessionView | None:
    """Return the stored session that a file mirrors, or None unless the store has every event that the file has."""
    ending = Ending(path)
    if ending.size:
        with suppress(SessionNotFound):
            stored = store.read(load_jsonl(path).header.id)
            return stored if ending.agrees_with(stored) else None
    return None


def was_redacted(stored: SessionView) -> bool:
    return next(iter(stored.events.select("session/redacted")), None) is not None


def write_afresh(path: Path, source: SessionView) -> None:
    """Replace the file in one step, so that a crash leaves the old one or the new one."""
    lines = event_lines(source, source.events, set())
    write_whole(str(path), chain([header_line(source.header)], lines))


def redact_alone(path: Path, secret: str, *, dry_run: bool) -> Redacted:
    """Redact a file whose events the store lacks, by loading it into a temporary store."""
    with open_store(":memory:") as scratch:
        (imported,) = scratch.import_sessions([load_jsonl(path)])
        if imported.status == "failed":
            raise InvalidInput(f"{path} cannot be loaded: {imported.error}")
        try:
            report = scratch.redact(secret, dry_run=dry_run)
        except RedactionIncomplete as error:
            report = error.report
        if report.sessions and not dry_run:
            write_afresh(path, scratch.read(imported.id))
        return report


def trim(path: Path) -> None:
    """Cut off a torn last line, which no reader sees but which may hold anything."""
    size = Ending(path).size
    with _changing(path), path.open("r+b") as stream:
        stream.seek(size)
        if stream.read().strip():
            stream.seek(size)
            stream.write(b"\n" if size else b"")
            stream.truncate()


@contextmanager
def _changing(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `StorageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot change {path}: {error.strerror}.") from error
