"""Implements the SDK's `SessionStore`. Each transcript is a session, which is owned only for a write."""

import os
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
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
    project_key_for_directory,
    query,
)

from ...log.errors import InvalidInput, SessionExists, SessionNotFound, TurnlogError
from ...runtime.gc_pause import collector_paused
from ...runtime.sync_async import twin
from ...sessions.read.pages import SessionRow
from ...store.store import SessionStore
from ..fold_cache import Conversations, retry_while_busy
from ..listing import all_rows
from ..redactions import ReadPoint
from . import folder
from .files import Files
from .keys import FRAMEWORK, PROJECT, SESSION, SUBPATH, id_of, key_in, main_of
from .running import Client, Watcher, with_session_id
from .runs import Run, Runs, file_being_stored, find_temporary_folder
from .transcript import ENTRY_TYPES, Transcript, entries_in
from .writes import Writes


class TurnlogSessionStore:
    """A `session_store` for `ClaudeAgentOptions`. It is cheap to make, and needs no closing.

    A new session is given `labels`, and only sessions that have them are listed. A read or a write raises
    `SessionExists` if the session has another value for one of them. A write waits up to `wait` seconds for another
    to end, and then raises `SessionBusy`. A run whose transcript is deleted can store nothing more: its writes raise
    `SessionNotFound`. After a redaction they raise `RedactedMeanwhile`.
    """

    def __init__(self, store: SessionStore, *, labels: Mapping[str, str] | None = None, wait: float = 30.0) -> None:
        self.store, self._labels, self._wait = store, dict(labels or {}), wait
        if taken := self._labels.keys() & {*FRAMEWORK, PROJECT, SESSION, SUBPATH}:
            raise InvalidInput(f"the label {min(taken)!r} is set by the adapter itself. Give yours another name.")
        self._conversations = Conversations(store, Transcript)
        self._queues: WeakValueDictionary[tuple[int, str], anyio.Lock] = WeakValueDictionary()
        self._writes = Writes(self._conversations, self._labels)
        self._runs = Runs()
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
    ) -> AsyncGenerator[Message, None]:
        """Call the SDK's `query` with this store, so that a kill loses no entry and every token is counted."""
        watcher = self._watch(transport)
        options = with_session_id(watcher.options(options), transport)
        if options.resume or options.continue_conversation:
            prompt = watcher.streamed(prompt)
        return watcher.whole_run(options, query(prompt=prompt, options=options, transport=transport))

    def client(self, options: ClaudeAgentOptions | None = None, transport: Transport | None = None) -> ClaudeSDKClient:
        """Return a `ClaudeSDKClient` that uses this store as `query` does."""
        return Client(lambda: self._watch(transport), options, transport)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Append the entries durably, in one commit. An entry with a uuid is skipped if it is stored already."""
        if batch := list(entries):
            run = self._appending_run()
            await self._in_order(key, lambda: self._writes.append(key, batch, run))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """Return new copies of a transcript's entries, or None if it has none."""
        run = None if key.get("subpath") else self._loading_run()
        return await twin(self._load)(key, run)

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
        self._writes.forget(key)

    def _appending_run(self) -> Run | None:
        return self._runs.appending()

    def _loading_run(self) -> Run | None:
        return self._runs.loading()

    def _watch(self, transport: Transport | None) -> Watcher:
        run = Run()
        return Watcher(run, _StoreOfRun(self, run, starts_the_cli=transport is None))

    async def _in_order(self, key: SessionKey, write: Callable[[], None]) -> None:
        """Make a session's writes in the order of their calls, which worker threads alone would not keep."""
        queue = threading.get_ident(), key["session_id"]
        async with self._queues.setdefault(queue, anyio.Lock(fast_acquire=True)):
            await retry_while_busy(write, self._wait, anyio.sleep)

    def _allows(self, labels: Mapping[str, str]) -> bool:
        """Return whether a session's labels have no other value for any of this adapter's."""
        return all(labels.get(name, value) == value for name, value in self._labels.items())

    def _load(self, key: SessionKey, run: Run | None) -> list[SessionStoreEntry] | None:
        with self._conversations.reading(id_of(key), self._labels) as (view, transcript), collector_paused():
            if view is not None:
                self._writes.note_use(ReadPoint.of(view), run)
            if run is not None:
                run.resume(key, transcript.entries)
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


class _StoreOfRun(TurnlogSessionStore):
    """The store that `query` or `client` gives one run. It shares all of an adapter's state, and knows its caller."""

    def __init__(self, adapter: TurnlogSessionStore, run: Run, *, starts_the_cli: bool) -> None:
        vars(self).update(vars(adapter))
        self._run, self._files = run, Files()
        self._starts_the_cli = starts_the_cli
        """This is false for a program's own transport, whose CLI may be on another host, or outlive the run."""
        self._find_folder: Callable[[], Any] | None = None

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        if self._starts_the_cli and not key.get("subpath") and (path := file_being_stored()) is not None:
            self._files.note_file(key, path)
            self.started()
        with self._files.storing(key, entries):
            await super().append(key, entries)

    async def append_output(self, key: SessionKey, name: str, path: Path) -> None:
        await self._in_order(key, lambda: self._writes.append_output(key, name, path.read_bytes(), self._run))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        entries = await super().load(key)
        if not self._run.tallies:  # The run starts from these.
            self._find_folder = self._find_folder or find_temporary_folder()
            self._files.note_stored(key, entries or ())
        return entries

    async def peek(self, key: SessionKey) -> list[Any]:
        return await twin(self._load)(key, None) or []

    async def was_redacted(self) -> bool:
        """Return whether any transcript that the run has used was redacted meanwhile."""

        def look() -> None:
            for id in list(self._run.starts):
                with suppress(TurnlogError), self._conversations.reading(id, self._labels) as (view, _):
                    self._run.note_redaction_in(view)

        await twin(look)()
        return self._run.is_redacted

    async def begin(self, options: ClaudeAgentOptions) -> None:
        """Refuse to begin a session that is stored. The CLI makes this check only among its own files."""
        if not options.session_id or options.session_id == options.resume:
            return
        key: SessionKey = {"project_key": project_key_for_directory(options.cwd), "session_id": options.session_id}
        if await self.peek(key):
            raise SessionExists(
                f"the session {options.session_id!r} is stored already. Pass it as `resume` to carry it on, or give "
                "another `session_id`."
            )
        # The run may be stopped before the SDK has read anything that names its file.
        path = folder.path_of(key, options.env)
        if self._starts_the_cli and not await twin(os.path.lexists)(path):
            self._files.note_file(key, path)

    async def record(self, result: ResultMessage) -> None:
        """Count the tokens in a result. Then fail a run that a redaction has overtaken, since it stores nothing."""
        if (tally := self._run.tallies.get(result.session_id)) is not None and (totals := result.model_usage):
            with suppress(SessionNotFound, SessionExists):  # The SDK has reported that its writes are refused.
                await self._in_order(tally.key, lambda: self._writes.record(self._run, tally, totals))
        self._run.refuse_if_redacted()

    async def end(self, *, is_temporary: bool = False) -> None:
        """Move the CLI's files to the store, once it has exited."""
        with anyio.CancelScope(shield=True):
            try:
                await self._files.move_to(self, is_temporary=is_temporary)
            except anyio.get_cancelled_exc_class():  # Asyncio's own cancellation passes the shield.
                await self._files.move_to(self, is_temporary=is_temporary)
                raise

    def started(self) -> None:
        """Have a resumed run end between the CLI's exit and its folder's removal, where the SDK has no hook."""
        find, self._find_folder = self._find_folder, None
        record: Any = find and find()
        if (remove := getattr(record, "cleanup", None)) is None:
            return

        async def end_and_remove() -> None:
            try:
                for key, path in folder.mains_in(record.config_dir):
                    self._files.note_file(key, path)
                await self.end(is_temporary=True)
            finally:
                await remove()

        record.cleanup = end_and_remove

    def _appending_run(self) -> Run:
        return self._run

    def _loading_run(self) -> Run:
        return self._run
