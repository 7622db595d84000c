"""Moves what is left in the CLI's own transcript files to the store, once a run has ended.

The SDK stops reading before it stops the CLI, which may go on to call the model or a tool. Those entries are only in
the files. And erasure, redaction and encryption do not reach a file, so one that the store holds is removed.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from claude_agent_sdk import SessionKey, SessionStore

from ...log.errors import SessionNotFound, TurnlogError
from ...runtime.sync_async import twin
from .keys import main_of
from .transcript import text_at

logger = logging.getLogger("turnlog")
_WANTED_WITHOUT_UUID = ("cost-state", "last-prompt", "ai-title", "custom-title")
"""A file also has records of each request, which the CLI never gives to a store."""


@dataclass
class _File:
    key: SessionKey
    path: Path
    held: BinaryIO | None = None
    """This keeps the file readable after the SDK has removed a resumed run's folder."""

    def entries(self) -> Iterator[Any]:
        lines = self.path.open("rb") if self.path.exists() else self.held or BytesIO()
        with lines:
            for line in lines:
                try:
                    entry = json.loads(line)
                except ValueError:  # The CLI was stopped in the middle of a line.
                    continue
                yield entry


class Files:
    """The transcript files of one run."""

    def __init__(self) -> None:
        self._mains: dict[Path, _File] = {}
        self._stored: set[str] = set()

    def note_file(self, key: SessionKey, path: Path) -> None:
        """Note the file that a main transcript's entries come from."""
        file = self._mains.setdefault(path, _File(main_of(key), path))
        if file.held is None and os.name == "posix":  # On Windows, an open file would keep its folder from removal.
            with suppress(OSError):
                file.held = path.open("rb")

    def note_stored(self, entries: Iterable[Any]) -> None:
        self._stored.update(filter(None, map(_name_of, entries)))

    async def move_to(self, sessions: SessionStore) -> None:
        """Store each file's last entries, and remove it. As the SDK does, this only logs a failure of the store."""
        while self._mains:
            _, main = self._mains.popitem()
            try:
                # The main transcript goes last, since it ends in the totals.
                for file in [*await twin(_sub_agents_of)(main), main]:
                    if await self._complete(file, sessions):
                        await twin(_remove)(file)
            except (TurnlogError, OSError) as error:
                logger.warning("The CLI's transcript %s was not moved to the store: %s", main.path, error)
            finally:
                if main.held is not None:
                    main.held.close()

    async def _complete(self, file: _File, sessions: SessionStore) -> bool:
        """Store a file's last entries, and return whether the file is no longer needed."""
        rest, is_whole = await twin(self._rest_of)(file)
        if (uuids := _uuids_in(rest)) and await self._is_overtaken(file.key, uuids, sessions):
            # Its messages would take the place of the later run's in the history. Its totals still count them.
            rest, is_whole = [entry for entry in rest if entry.get("type") == "cost-state"], False
        try:
            await sessions.append(file.key, rest)
        except SessionNotFound:  # The session was erased during the run.
            return True
        return is_whole

    def _rest_of(self, file: _File) -> tuple[list[Any], bool]:
        """Return the entries after the last one that is stored, and whether all those before it are stored."""
        rest: list[Any] = []
        is_whole = True
        for entry in file.entries():
            name = _name_of(entry)
            if name is not None and name not in self._stored:
                rest.append(entry)
            elif text_at(entry, "uuid") is not None:
                is_whole = is_whole and not _uuids_in(rest)
                rest = []
        return rest, is_whole

    async def _is_overtaken(self, key: SessionKey, uuids: list[str], sessions: SessionStore) -> bool:
        """Return whether another run has written to a transcript since this one did. `uuids` are this one's too."""
        stored = _uuids_in(await sessions.load(key) or [])
        return bool(stored) and stored[-1] not in self._stored and stored[-1] not in uuids


def _name_of(entry: Any) -> str | None:
    """Return what tells an entry from the others, or None if it is not one to take from a file."""
    if text_at(entry, "type") in _WANTED_WITHOUT_UUID:
        return json.dumps(entry, sort_keys=True)
    return text_at(entry, "uuid")


def _uuids_in(entries: Iterable[Any]) -> list[str]:
    return [uuid for entry in entries if (uuid := text_at(entry, "uuid"))]


def _sub_agents_of(main: _File) -> list[_File]:
    folder = main.path.with_suffix("")
    paths = sorted(folder.glob("subagents/**/agent-*.jsonl"))
    return [_File({**main.key, "subpath": path.relative_to(folder).with_suffix("").as_posix()}, path) for path in paths]


def _remove(file: _File) -> None:
    file.path.unlink(missing_ok=True)
    if file.key.get("subpath"):  # The store has this as an `agent_metadata` entry.
        file.path.with_suffix(".meta.json").unlink(missing_ok=True)
