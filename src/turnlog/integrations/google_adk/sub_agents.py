"""Copies an `AgentTool`'s run, which ADK keeps only in memory, to a session that is deleted with its parent."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from google.adk.agents.invocation_context import InvocationContext
from google.adk.errors import StaleSessionError
from google.adk.events import Event

from ...log.errors import SessionNotFound, StorageError
from ...sessions.ownership.bulk_import import NewSession
from ...store.store import SessionStore
from ..fold_cache import Conversations, retry_while_busy
from ..sub_agents import import_sub_agent, sub_agent_header
from .convert import Draft
from .model_calls import draft_in
from .refused import log_refused
from .saving import append_drafts
from .stored import Stored, first_event, has_any, is_redacted_since

_WAIT = 30.0


class Caller(NamedTuple):
    """A run, with the id of the log that stores it."""

    id: str
    invocation: InvocationContext

    def is_redacted(self, store: SessionStore) -> bool:
        session = self.invocation.session
        return is_redacted_since(store.read(self.id), {event.id for event in session.events}, session.last_update_time)

    async def flush(self) -> None:
        session, service = self.invocation.session, self.invocation.session_service
        await service.flush_session(app_name=session.app_name, user_id=session.user_id, session_id=session.id)


class SubAgent:
    """One run of a sub-agent, for the call `call_id` by the last of `callers`. ADK never reads the copy back."""

    def __init__(
        self, store: SessionStore, callers: Sequence[Caller], call_id: str, invocation: InvocationContext
    ) -> None:
        parent = callers[-1].id
        self._key = sha256(f"{parent}\0{call_id}\0{invocation.invocation_id}".encode()).hexdigest()[:32]
        self.id = f"adk-agent:{self._key}"
        self.chain = [*callers, Caller(self.id, invocation)]
        """This holds the runs from the outermost down to this one."""
        self._store, self._parent, self._session = store, parent, invocation.session
        # A tool may use one session for several runs, and all that precedes this run's prompt is counted already.
        events = self._session.events
        has_prompt = bool(events) and events[-1].author == "user"
        self._saved = {event.id for event in (events[:-1] if has_prompt else events)}
        self._is_created = False
        self._lock = asyncio.Lock()

    async def save(self, *upcoming: Event) -> None:
        """Store the events that are new since the last call, and then those that ADK is about to append.

        Raises `StaleSessionError` if its session or a caller's has been redacted, since the run may hold the secret.
        """
        async with self._lock:
            if not self._is_created:  # A buffer may still hold the call that started this run.
                await self.chain[0].flush()
            if new := [event for event in (*self._session.events, *upcoming) if event.id not in self._saved]:
                await retry_while_busy(partial(self._write, [draft_in(self._session, event) for event in new]), _WAIT)

    def _write(self, drafts: Sequence[Draft]) -> None:
        logs, redacted = Conversations(self._store, Stored), []
        with suppress(SessionNotFound):  # The parent has been deleted.
            if not self._is_created:
                self._create(drafts[0].event.timestamp)
                self._is_created = True
            # The check is made while the session is owned, so that no redaction can pass it before the write.
            with logs.writing(self.id, create=False) as (session, _):
                redacted = [each.id for each in self.chain if each.is_redacted(self._store)]
                if redacted:
                    log_refused(session, drafts)
                else:
                    append_drafts(logs, session, drafts)
        self._saved |= {draft.event.id for draft in drafts}
        if redacted:
            raise StaleSessionError(
                f"Session {redacted[0]} was redacted during this run, so nothing more of it is stored. Start a new run."
            )

    def _create(self, time: float) -> None:
        view = self._store.read(self._parent)
        if not has_any(view, {event.id for event in self.chain[-2].invocation.session.events}):
            raise SessionNotFound(f"session {self._parent!r} was deleted, and another has its id.")
        parent = view.header
        new = NewSession(sub_agent_header(parent, self.id, self._key), [first_event({}, time)], raises_version=True)
        imported = import_sub_agent(self._store, parent, new)
        if imported.status == "failed":
            raise StorageError(f"the session of a sub-agent of {self._parent!r} was not stored: {imported.error}")
