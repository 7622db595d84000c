"""Moves what is left in the CLI's own files to the store, once a run has ended.

The SDK stops reading before it stops the CLI, which may go on to call the model or a tool. Those entries are only in
the files. And erasure, redaction and encryption do not reach a file, so a session's files are then removed. That is
done only if this run made them, no process has the session open, and the store has all of them. It is also done if
the session was erased or redacted during the run.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from claude_agent_sdk import SessionKey, SessionStore

from ...log.errors import SessionNotFound, TurnlogError
from ...runtime.sync_async import twin
from . import folder
from .keys import id_of
from .totals import now
from .transcript import text_at

logger = logging.getLogger("turnlog")
_NEVER_GIVEN = ("api-request", "api-request-blob", "api-request-shape")
"""These entries repeat what each request held. The CLI gives them to no store."""


class Destination(SessionStore, Protocol):
    """A store that also takes the outputs of tools, and can be read without the run taking that for its start."""

    async def append_output(self, key: SessionKey, name: str, path: Path) -> None: ...

    async def peek(self, key: SessionKey) -> list[Any]: ...

    async def was_redacted(self) -> bool: ...


class Files:
    """The files of one run. Make it before the CLI starts."""

    def __init__(self) -> None:
        self._started = now()
        self._mains: dict[str, tuple[SessionKey, Path]] = {}
        self._stored: defaultdict[str, set[str]] = defaultdict(set)
        """This holds the stored entries by the id of their transcript, since a fork has its source's uuids."""
        self._missed: defaultdict[str, set[str]] = defaultdict(set)
        """This holds the entries whose write has not succeeded, by the id of their transcript."""

    def note_file(self, key: SessionKey, path: Path) -> None:
        """Note the file that a main transcript's entries come from."""
        self._mains[id_of(key)] = key, path

    def note_stored(self, key: SessionKey, entries: Iterable[Any]) -> None:
        self._stored[id_of(key)].update(map(_name_of, entries))

    @contextmanager
    def storing(self, key: SessionKey, entries: Iterable[Any]) -> Iterator[None]:
        """Note a write, which has succeeded if the block does."""
        names, missed = set(map(_name_of, entries)), self._missed[id_of(key)]
        missed |= names
        yield
        missed -= names
        self._stored[id_of(key)] |= names

    async def move_to(self, sessions: Destination, *, is_temporary: bool = False) -> None:
        """Store what only the files have, and remove them. As the SDK does, this only logs a failure.

        `is_temporary` means that they are in a resumed run's folder, which the SDK is about to remove. If the store
        lacks any of them, they are taken out of it. If this is cancelled, another call carries on.
        """
        for id, (key, main) in list(self._mains.items()):
            try:
                await (self._move_temporary if is_temporary else self._move)(key, main, sessions)
            except OSError as error:
                _warn(main, error)
            del self._mains[id]

    async def _move(self, key: SessionKey, main: Path, sessions: Destination) -> None:
        if not await twin(folder.began_since)(main, self._started):  # As with `resume` in `extra_args`.
            return
        if await twin(folder.is_open)(main):
            _warn(main, "a process of the CLI still has its session open.")
            return
        since = self._started  # An earlier session that had this id may have left files.
        sub_agents, outputs = await twin(folder.sub_agents_of)(main, since), await twin(folder.outputs_of)(main, since)
        if await self._store(key, main, sub_agents, outputs, sessions):
            await twin(folder.remove)(main, sub_agents.values(), outputs.values())

    async def _move_temporary(self, key: SessionKey, main: Path, sessions: Destination) -> None:
        sub_agents, outputs = await twin(folder.sub_agents_of)(main, 0), await twin(folder.outputs_of)(main, 0)
        if not await self._store(key, main, sub_agents, outputs, sessions):
            kept = await twin(folder.set_aside)(main)
            logger.warning("The CLI's file %s is kept as %s, with its session's other files.", main, kept)

    async def _store(
        self, key: SessionKey, main: Path, sub_agents: dict[str, Path], outputs: dict[str, Path], sessions: Destination
    ) -> bool:
        """Store what only a session's files have, and return whether none of them is needed any longer."""
        moved = [
            await _is_moved(path, self._complete({**key, "subpath": subpath}, path, sessions))
            for subpath, path in sub_agents.items()
        ]
        # The main transcript follows its sub-agents, since it ends in the totals.
        moved.append(await _is_moved(main, self._complete(key, main, sessions)))
        moved += [await _is_moved(path, sessions.append_output(key, name, path)) for name, path in outputs.items()]
        return all(moved) or await sessions.was_redacted()  # Then any of them may hold the secret.

    async def _complete(self, key: SessionKey, path: Path, sessions: Destination) -> None:
        """Store a transcript's last entries. It raises `_Incomplete` if the store then lacks any other."""
        rest, is_whole = await twin(self._rest_of)(key, path)
        if (uuids := _uuids_in(rest)) and await self._is_overtaken(key, uuids, sessions):
            # Its messages would take the place of the later run's in the history. Its totals still count them.
            await sessions.append(key, [entry for entry in rest if text_at(entry, "type") == "cost-state"])
            raise _Incomplete("a later run has written to its session.")
        await sessions.append(key, rest)
        if not is_whole or self._missed[id_of(key)]:
            raise _Incomplete("the store missed some of its earlier entries.")

    def _rest_of(self, key: SessionKey, path: Path) -> tuple[list[Any], bool]:
        """Return the entries after the last one that is stored, and whether all those before it are stored."""
        rest: list[Any] = []
        is_whole, stored = True, self._stored[id_of(key)]
        for entry in chain(folder.entries_of(path), folder.metadata_of(path) if key.get("subpath") else ()):
            if text_at(entry, "type") in _NEVER_GIVEN:
                continue
            if _name_of(entry) not in stored:
                rest.append(entry)
            elif text_at(entry, "uuid") is not None:
                is_whole = is_whole and not _uuids_in(rest)
                rest = []
        return rest, is_whole

    async def _is_overtaken(self, key: SessionKey, uuids: list[str], sessions: Destination) -> bool:
        """Return whether another run has written to a transcript since this one did. `uuids` are this one's too."""
        stored = _uuids_in(await sessions.peek(key))
        return bool(stored) and stored[-1] not in self._stored[id_of(key)] and stored[-1] not in uuids


class _Incomplete(Exception):
    """The store does not have all of a transcript."""


async def _is_moved(path: Path, storing: Awaitable[None]) -> bool:
    """Await the storing of a file, and return whether the file is no longer needed."""
    try:
        await storing
    except SessionNotFound:  # The session was erased during the run.
        return True
    except (_Incomplete, TurnlogError, OSError) as error:
        _warn(path, error)
        return False
    return True


def _warn(path: Path, reason: object) -> None:
    logger.warning("The CLI's file %s was not moved to the store: %s", path, reason)


def _name_of(entry: Any) -> str:
    """Return what tells an entry from the others."""
    return text_at(entry, "uuid") or json.dumps(entry, sort_keys=True)


def _uuids_in(entries: Iterable[Any]) -> list[str]:
    return [uuid for entry in entries if (uuid := text_at(entry, "uuid"))]
