"""Implements Pydantic AI's `ConversationStore`, with one session for each conversation."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelResponse

from ...log.errors import InvalidInput, SeqMismatch, SessionBusy, SessionExists, SessionNotFound
from ...log.header import SessionHeader
from ...runtime.sync_async import twin
from ...sessions.read.pages import SessionRow
from ...sessions.session import Session
from ...store.store import SessionStore
from .. import runs
from ..appender import all_or_nothing
from ..dropped_blocks import safe_to_drop
from ..fold_cache import Conversations, retry_while_busy
from ..listing import all_rows
from ..request_header import UNSEEN, log_header
from .recording import RecordedRun, Recording
from .resuming import expect_prompt, forget_prompt, prompt_after
from .saving import FRAMEWORK_LABEL, Saver, append_record, labels_for, needs_reconciling, reconcile
from .tree import RECORD, Tree, entries_of
from .values import unpack_record

_MAX_REMEMBERED_ENTRIES = 100_000

T = TypeVar("T")


class TurnlogConversationStore(ConversationStore):
    """A conversation store that keeps each conversation in the session with the same id.

    A write waits up to `wait` seconds for another write or run to end.
    """

    def __init__(self, store: SessionStore, *, wait: float = 30.0) -> None:
        self.store, self._wait = store, wait
        self._conversations = Conversations(store, Tree)
        self._lock = threading.Lock()
        self._conversation_ids: OrderedDict[str, str] = OrderedDict()
        """The conversation of each recently used entry. The base class asks for a history by its entry alone."""

    @safe_to_drop
    @asynccontextmanager
    async def recording(self, conversation_id: str, *, scope: str | None = None) -> AsyncIterator[Recording]:
        """Hold a conversation for a run, and load it. Give the run the recording as a capability.

        The result is saved when the block ends, unless something was saved after the run. A run that is
        killed, is cancelled, or fails after starting a tool is saved as far as it got.
        """
        runs.refuse_nesting(self.store, conversation_id)
        async with AsyncExitStack() as owning:
            holding = self._conversations.holding(conversation_id, wait=self._wait, labels=labels_for(scope))
            try:
                session = await owning.enter_async_context(holding)
            except SessionExists:
                raise _out_of_scope(conversation_id) from None
            _check_labels(session, scope)
            header = await twin(self._reconcile)(conversation_id, session)
            conversation = await self.load(conversation_id) or Conversation(conversation_id=conversation_id)
            run = RecordedRun(session, header)
            recording = Recording(conversation, run, self._conversations)
            try:
                async with run.turn(self.store):
                    try:
                        yield recording
                        if recording.result is not None and not run.saved:
                            await self.save(recording.result, scope=scope)
                    finally:
                        if not run.saved:
                            await twin(recording.log_unsaved_usage)()
            finally:
                await twin(self._reconcile)(conversation_id, session, keep=run.used_tools or run.cancelled)

    async def load(
        self, conversation_id: str, *, limit: int | None = None, scope: str | None = None
    ) -> Conversation | None:
        conversation = await super().load(conversation_id, limit=limit, scope=scope)
        if conversation is not None:
            expect_prompt(conversation)
        return conversation

    async def save(
        self, conversation: Conversation | AgentRunResult[Any], *, scope: str | None = None
    ) -> list[ConversationEntry]:
        """Save a conversation, after checking its scope.

        The base class reads the record with no scope, which would repair another scope's session.
        """
        if scope is not None:
            await twin(self._refuse_other_scope)(conversation.conversation_id, scope)
        entries = await super().save(conversation, scope=scope)
        expect_prompt(conversation)
        return entries

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await self._read_record(conversation_id, scope=None)

    async def _read_record(self, conversation_id: str, *, scope: str | None) -> ConversationRecord | None:
        """Return a conversation's record, or None if it is missing or of another scope.

        The base class reads first and then looks at the scope, which would repair another scope's session.
        """
        record = await twin(self._record)(conversation_id, scope)
        return self._noted(record) if record is not None and scope in (None, record.scope) else None

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> Sequence[ConversationRecord]:
        return [self._noted(record) for record in await twin(self._records)(scope, limit)]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        await retry_while_busy(partial(self._write, record, new_entries, expected_revision), self._wait)
        forget_prompt(expected_revision)
        if (run := runs.current(self.store, record.conversation_id)) is not None:
            run.saved = True
            run.replied()

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def write(session: Session, tree: Tree, old: ConversationRecord | None) -> ConversationRecord:
            if old is None or any(getattr(old, name) != value for name, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            return unpack_record(append_record(session, tree, dataclasses.replace(old, **details)).data)

        return await retry_while_busy(lambda: self._replace(conversation_id, expected_revision, write), self._wait)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Delete the conversation's session. Its forks stay whole."""

        def delete() -> None:
            with self._conversations.reading(conversation_id) as (view, tree):
                if view is None or tree.revision != expected_revision:
                    raise ConversationConflict(conversation_id)
            try:
                self.store.delete(conversation_id, expect_seq=view.seq)
            except (SeqMismatch, SessionNotFound):
                raise ConversationConflict(conversation_id) from None

        await retry_while_busy(delete, self._wait)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        """Return the last `limit` entries up to and including `head_id`.

        If this object has not handed that entry out, it looks through the conversations, latest first.
        """
        return [] if head_id is None else await twin(self._history)(head_id, limit)

    def _refuse_other_scope(self, id: str, scope: str) -> None:
        with suppress(SessionNotFound):
            if self.store.read(id).header.labels.get("scope", scope) != scope:
                raise _out_of_scope(id)

    def _history(self, head_id: str, limit: int | None) -> list[ConversationEntry]:
        known = self._conversation_ids.get(head_id)
        for id in chain([] if known is None else [known], (row.id for row in self._rows(None))):
            if (entries := self._path(id, head_id, limit)) is not None:
                self._note(id, [entry.parent_id for entry in entries[:1]] + [entry.id for entry in entries])
                return entries
        raise KeyError(head_id)

    def _noted(self, record: ConversationRecord) -> ConversationRecord:
        """Remember which conversation the record's entries are in, and return the record."""
        self._note(record.conversation_id, [record.forked_at, *record.branches, record.head_id])
        return record

    def _note(self, conversation_id: str, entry_ids: Iterable[str | None]) -> None:
        with self._lock:
            for id in filter(None, entry_ids):
                self._conversation_ids[id] = conversation_id
                self._conversation_ids.move_to_end(id)
            while len(self._conversation_ids) > _MAX_REMEMBERED_ENTRIES:
                self._conversation_ids.popitem(last=False)

    def _path(self, id: str, head_id: str, limit: int | None) -> list[ConversationEntry] | None:
        with self._conversations.reading(id) as (_, tree):
            nodes = tree.path(head_id, limit) if head_id in tree.nodes else None
        return None if nodes is None else entries_of(nodes)

    def _record(self, id: str, scope: str | None) -> ConversationRecord | None:
        try:
            return self._reconciled_record(id, labels_for(scope))
        except SessionExists:  # To Pydantic AI, another scope's conversation is one that the store does not have.
            return None

    def _reconciled_record(self, id: str, labels: dict[str, str]) -> ConversationRecord | None:
        """Return a conversation's record, after saving whatever an interrupted run left in its log."""
        with self._conversations.reading(id, labels) as (view, tree):
            if view is None or not FRAMEWORK_LABEL.items() <= view.header.labels.items():
                return None
            if _is_plain_child(view.header, tree):
                return None
            if not (needs_reconciling(id, tree) or view.closers):
                return tree.record()
        # A busy session has a live run, and needs no repair.
        with suppress(SessionBusy, SessionNotFound), self.store.resume(id, labels=labels) as session:
            self._reconcile(id, session)
        with self._conversations.reading(id, labels) as (_, tree):
            record = tree.record()
        return record if record is not None and record.conversation_id == id else None

    def _records(self, scope: str | None, limit: int | None) -> list[ConversationRecord]:
        records: list[ConversationRecord] = []
        for row in self._rows(scope) if limit != 0 else ():
            # A session is touched by its last save and perhaps later, so no row further on can be newer.
            if len(records) == limit and row.updated_at + 1 < records[-1].updated_at.timestamp() * 1000:
                break
            record = self._listed(row)
            if record is not None and scope in (None, record.scope):
                records.append(record)
                if limit is not None:
                    records = _newest_first(records)[:limit]
        return _newest_first(records)

    def _listed(self, row: SessionRow) -> ConversationRecord | None:
        """Return the record of a listed session, without folding its log if that can be avoided.

        The record is usually among the last three events, followed only by the ends of a step and a turn.
        """
        with suppress(SessionNotFound):
            view = self.store.read(row.id)
            tail = list(view.events.select(*(set(Tree.types) - {"turn/end"}), start=view.seq - 3))
            if tail and tail[-1].type == RECORD and tail[-1].data["conversation_id"] == row.id and not view.closers:
                return unpack_record(tail[-1].data)
        return self._record(row.id, row.header.labels.get("scope"))

    def _rows(self, scope: str | None) -> Iterator[SessionRow]:
        return all_rows(self.store, labels_for(scope), first_page=50)

    def _write(self, record: ConversationRecord, entries: Sequence[ConversationEntry], expected: str | None) -> None:
        id, start = record.conversation_id, entries[0].parent_id if entries else record.head_id
        if expected is None and start is not None:
            with self._fork(record, start) as fork, self._conversations.writing(id, held=fork) as (_, tree):
                _save(fork, tree, record, entries, start, None)
            return

        def save(session: Session, tree: Tree, old: ConversationRecord | None) -> None:
            new = record if old is None else dataclasses.replace(record, title=old.title, metadata=old.metadata)
            new = dataclasses.replace(new, scope=new.scope or session.header.labels.get("scope"))
            _save(session, tree, new, entries, start, runs.current(self.store, id))

        self._replace(id, expected, save, record.scope)

    def _fork(self, record: ConversationRecord, start: str) -> Session:
        """Create the session of a forked conversation, as a fork of its source at entry `start`."""
        source = record.forked_from or record.conversation_id
        with self._conversations.reading(source) as (view, tree), suppress(SessionExists, SessionNotFound):
            if view is not None and start in tree.nodes:
                at = tree.nodes[start].seq
                return self.store.fork(view, at=at, id=record.conversation_id, labels=labels_for(record.scope))
        raise ConversationConflict(record.conversation_id)

    def _replace(
        self,
        id: str,
        revision: str | None,
        change: Callable[[Session, Tree, ConversationRecord | None], T],
        scope: str | None = None,
    ) -> T:
        """Call `change` in a write, with the old record. Raises `ConversationConflict` unless that has `revision`."""
        run = runs.current(self.store, id)

        def checked(session: Session, tree: Tree) -> T:
            _check_labels(session, scope)
            if run is None:
                _save_unrecorded(session, tree, keep=True)
            with self._conversations.cached(id, session) as current:
                if current.revision != revision:
                    raise ConversationConflict(id)
                return change(session, current, current.record())

        try:
            if run is None:
                return self._conversations.write(id, checked, labels=labels_for(scope), create=revision is None)
            with self._conversations.writing(id, held=run.session) as owned:
                return checked(*owned)
        except SessionNotFound:
            raise ConversationConflict(id) from None
        except SessionExists:
            raise _out_of_scope(id) from None

    def _reconcile(self, id: str, session: Session, *, keep: bool = True) -> Mapping[str, Any]:
        """Save what no record accounts for, and return the latest request's header."""
        with self._conversations.writing(id, held=session) as (_, tree):
            _save_unrecorded(session, tree, keep=keep)
            return tree.header


def _save_unrecorded(session: Session, tree: Tree, *, keep: bool) -> None:
    if needs_reconciling(session.id, tree):
        if _is_plain_child(session.header, tree):
            raise _out_of_scope(session.id)
        with session.together():
            reconcile(session, tree, keep=keep)


def _save(
    session: Session,
    tree: Tree,
    record: ConversationRecord,
    entries: Sequence[ConversationEntry],
    start: str | None,
    run: runs.Run | None,
) -> None:
    if start is not None and start not in tree.nodes:
        raise ConversationConflict(record.conversation_id)
    if [entry.parent_id for entry in entries] + [record.head_id] != [start] + [entry.id for entry in entries]:
        raise InvalidInput(f"the new entries of {record.conversation_id!r} must follow one another up to its head.")
    saver = Saver(session, tree, None if start is None else tree.nodes[start])
    with all_or_nothing(session, max(tree.position, 0)):
        if run is None and any(isinstance(entry.message, ModelResponse) for entry in entries):
            log_header(session, UNSEEN, tree.header)  # Only a recording sees the request.
        for entry in entries:
            saver.add(entry.message, entry.id, prompt=prompt_after(tree.revision))
        is_first = tree.saved is None or tree.saved.data["conversation_id"] != session.id
        if not (is_first and record.forked_from):  # A new fork's total was spent by its source.
            saver.log_rest(record.usage, run.take_calls() if isinstance(run, RecordedRun) else ())
        saver.finish(record)


def _is_plain_child(header: SessionHeader, tree: Tree) -> bool:
    """Return whether a session has a conversation's labels only because it was made with that as its `parent`."""
    return not (header.is_root or tree.nodes or tree.saved)


def _check_labels(session: Session, scope: str | None) -> None:
    if not labels_for(scope).items() <= session.header.labels.items():
        raise _out_of_scope(session.id)


def _out_of_scope(id: str) -> ConversationConflict:
    message = f"Session {id!r} is not a Pydantic AI conversation of this scope. Use another id."
    return ConversationConflict(id, message=message)


def _newest_first(records: list[ConversationRecord]) -> list[ConversationRecord]:
    return sorted(records, key=lambda record: record.updated_at, reverse=True)
