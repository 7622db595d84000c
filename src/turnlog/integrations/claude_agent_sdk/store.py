"""Implements the SDK's `SessionStore`. Each transcript is a session, which is owned only for a write."""

import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any
from weakref import WeakValueDictionary

import anyio
import msgspec
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    Message,
    ResultMessage,
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    Transport,
    fold_session_summary,
    query,
)

from ...log.errors import InvalidInput, SessionNotFound
from ...log.header import SessionHeader
from ...runtime.gc_pause import collector_paused
from ...runtime.sync_async import twin
from ...sessions.ownership.bulk_import import NewSession
from ...sessions.read.pages import SessionRow
from ...sessions.session import Session
from ...store.store import SessionStore
from ..fold_cache import Conversations, retry_while_busy
from ..listing import all_rows
from ..sub_agents import sub_agent_header
from .keys import FRAMEWORK, PROJECT, SESSION, SUBPATH, id_of, key_in, labels_of, main_of
from .runs import Client, Run, options_for
from .saving import Writer, groups_of
from .totals import log_shortfall
from .transcript import ENTRY_TYPES, Transcript, entries_in, text_at

_LONGEST_CWD = 4096
_MOST_REMEMBERED = 10_000


class TurnlogSessionStore:
    """A `session_store` for `ClaudeAgentOptions`. It is cheap to make, and needs no closing.

    A new session is given `labels`, and only sessions that have them are listed. A read or a write raises
    `SessionExists` if the session has another value for one of them. A write waits up to `wait` seconds for another
    to end, and then raises `SessionBusy`. Once a transcript that it has used is deleted, other than by its own
    `delete`, a write to it raises `SessionNotFound`.
    """

    def __init__(self, store: SessionStore, *, labels: Mapping[str, str] | None = None, wait: float = 30.0) -> None:
        self.store, self._labels, self._wait = store, dict(labels or {}), wait
        if taken := self._labels.keys() & {*FRAMEWORK, PROJECT, SESSION, SUBPATH}:
            raise InvalidInput(f"the label {min(taken)!r} is set by the adapter itself. Give yours another name.")
        self._conversations = Conversations(store, Transcript)
        self._queues: WeakValueDictionary[tuple[int, str], anyio.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._used: OrderedDict[str, SessionHeader] = OrderedDict()
        """The headers of the main transcripts that were last used, by id. A run outlives its transcript's erasure."""
        self._summaries: dict[tuple[str, int, int], SessionSummaryEntry] = {}
        """This holds the summaries of the last listing, by each session's id, length and time of change."""

    @staticmethod
    def id_of(key: SessionKey) -> str:
        """Return the id of the turnlog session that holds a transcript."""
        return id_of(key)

    def query(
        self,
        *,
        prompt: str | AsyncIterable[dict[str, Any]],
        options: ClaudeAgentOptions | None = None,
        transport: Transport | None = None,
    ) -> AsyncIterator[Message]:
        """Call the SDK's `query` with this store, so that a kill loses no entry and every token is counted."""
        return Run(self).counting(query(prompt=prompt, options=options_for(self, options), transport=transport))

    def client(self, options: ClaudeAgentOptions | None = None, transport: Transport | None = None) -> ClaudeSDKClient:
        """Return a `ClaudeSDKClient` that uses this store as `query` does."""
        return Client(self, options, transport)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Append the entries durably, in one commit. An entry with a uuid is skipped if it is stored already."""
        if batch := list(entries):
            # Calls must be stored in the order that they were made, which worker threads alone would not keep.
            async with self._queues.setdefault((threading.get_ident(), id_of(key)), anyio.Lock(fast_acquire=True)):
                await retry_while_busy(lambda: self._append(key, batch), self._wait, anyio.sleep)

    async def record_usage(self, result: ResultMessage, *, run: str) -> None:
        """Count the tokens in a result that no transcript has, such as a summary's. A repeat counts nothing.

        `query` and `client` call this. `run` is any string that is new for each process of the CLI. A result's totals
        are those of its run so far, and it does not say which run that is.
        """
        if result.model_usage:
            await retry_while_busy(lambda: self._record_usage(result, run), self._wait, anyio.sleep)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """Return new copies of a transcript's entries, or None if it has none."""
        return await twin(self._load)(key)

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """Return a project's main transcripts. It reads no log."""
        rows = await twin(self._main_rows)(project_key)
        return [{"session_id": row.header.labels[SESSION], "mtime": row.updated_at} for row in rows]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """Return the SDK's summary of each main transcript. It reads the logs that changed since the last call."""
        return await twin(self._summarise)(project_key)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """Return the subpaths of a session's sub-agents."""
        rows = await twin(lambda: list(self._rows({PROJECT: key["project_key"]}, id_of(main_of(key)))))()
        # As with `load`, a label may be missing. Otherwise a session would resume without its sub-agents.
        found = [row.header.labels for row in rows]
        return sorted(labels[SUBPATH] for labels in found if self._allows(labels))

    async def delete(self, key: SessionKey) -> None:
        """Delete a transcript, and its sub-agents if it is a main one."""
        with suppress(SessionNotFound):
            await retry_while_busy(lambda: self.store.delete(id_of(key), labels=self._labels), self._wait, anyio.sleep)
        with self._lock:
            self._used.pop(id_of(key), None)

    def _note_use(self, header: SessionHeader) -> None:
        with self._lock:
            self._used.setdefault(header.id, header)
            self._used.move_to_end(header.id)
            if len(self._used) > _MOST_REMEMBERED:
                self._used.popitem(last=False)

    def _write_options(self, key: SessionKey, cwd: str | None) -> dict[str, Any]:
        """Return how to write a transcript. Only a main one that this adapter has not used yet is created."""
        labels, is_main = self._labels | labels_of(key), not key.get("subpath")
        return {"labels": labels, "cwd": cwd, "create": is_main, "same_as": self._used.get(id_of(key))}

    def _allows(self, labels: Mapping[str, str]) -> bool:
        """Return whether a session's labels have no other value for any of this adapter's."""
        return all(labels.get(name, value) == value for name, value in self._labels.items())

    def _append(self, key: SessionKey, entries: list[Any]) -> None:
        id, cwd = id_of(key), _cwd_in(entries)
        if key.get("subpath"):
            self._create_sub_agent(key, cwd)

        def append(session: Session, before: Transcript) -> SessionHeader:
            def transcript() -> Transcript:
                with self._conversations.cached(id, session) as current:
                    return current

            groups = groups_of(entries, before)
            with session.together():
                Writer(session, key, transcript).write(groups)
            return session.header

        header = self._conversations.write(id, append, **self._write_options(key, cwd))
        if not key.get("subpath"):
            self._note_use(header)

    def _record_usage(self, result: ResultMessage, run: str) -> None:
        # A result names no project. If two have its session id, it belongs to the one that was written last.
        rows = self._rows({SESSION: result.session_id}, None)
        row = max((row for row in rows if self._allows(row.header.labels)), key=lambda r: r.updated_at, default=None)
        if row is None:
            raise InvalidInput(f"the session {result.session_id!r} is not stored. Pass this store as `session_store`.")
        with self._conversations.writing(row.id, labels=self._labels, create=False) as (session, transcript):
            log_shortfall(self.store, session, transcript.entries, result.model_usage, run)

    def _create_sub_agent(self, key: SessionKey, cwd: str | None) -> None:
        """Create a sub-agent's session unless it exists. Its entries may arrive before any of its parent's."""
        id, main = id_of(key), main_of(key)
        with suppress(SessionNotFound):
            self.store.read(id, labels=self._labels)
            return
        with self._conversations.writing(id_of(main), **self._write_options(main, cwd)) as (parent, _):
            self._note_use(parent.header)
            header = sub_agent_header(parent.header, id, id.rpartition(".")[2], labels_of(key))
            (outcome,) = self.store.import_sessions([NewSession(header, (), raises_version=True)])
        if outcome.status == "failed":
            raise InvalidInput(f"the sub-agent {key['subpath']!r} could not be stored: {outcome.error}")

    def _load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        with self._conversations.reading(id_of(key), self._labels) as (view, transcript), collector_paused():
            if view is not None and not key.get("subpath"):
                self._note_use(view.header)
            # For JSON's types this is a deep copy, and many times quicker than `deepcopy`.
            entries: list[SessionStoreEntry] = msgspec.to_builtins(transcript.entries)
        return entries or None

    def _main_rows(self, project_key: str) -> list[SessionRow]:
        return list(self._rows(self._labels | {PROJECT: project_key}, None))

    def _rows(self, labels: Mapping[str, str], parent: str | None) -> Iterator[SessionRow]:
        """Return the rows of a parent's sub-agents, or else of the main transcripts. A turnlog fork is neither."""
        rows = all_rows(self.store, labels, parent=parent, roots=parent is None)
        return (row for row in rows if row.seq and row.id == id_of(key_in(row.header.labels)))

    def _summarise(self, project_key: str) -> list[SessionSummaryEntry]:
        """Fold each summary from its log. A stored one would hold reworded text, where redaction can miss a secret."""
        summaries = {}
        for row in self._main_rows(project_key):
            version = row.id, row.seq, row.updated_at
            with suppress(SessionNotFound):
                summaries[version] = self._summaries.get(version) or self._summary_of(row)
        self._summaries = summaries
        return deepcopy(list(summaries.values()))

    def _summary_of(self, row: SessionRow) -> SessionSummaryEntry:
        view = self.store.read(row.id, labels=self._labels)
        entries = [
            entry for event in view.events.select(*ENTRY_TYPES, frozen=False) for entry in entries_in(event, view.blob)
        ]
        summary = fold_session_summary(None, main_of(key_in(row.header.labels)), entries)
        summary["mtime"] = row.updated_at
        return summary


def _cwd_in(entries: list[Any]) -> str | None:
    """Return the first working directory in the entries that a header can hold."""
    paths = (text_at(entry, "cwd") or "" for entry in entries)
    return next((path for path in paths if os.path.isabs(path) and len(path) <= _LONGEST_CWD), None)
