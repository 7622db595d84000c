"""Implements ADK's `BaseSessionService` over turnlog sessions that are owned only for a write."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

import msgspec
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from ...log.errors import SessionExists, SessionNotFound
from ...runtime.gc_pause import collector_paused
from ...sessions.read.views import SessionView
from ...sessions.session import Session as Log
from ...store.store import SessionStore
from ..fold_cache import Conversations, retry_while_busy
from ..listing import all_rows
from .convert import Draft, Scopes, merged, scopes_of
from .list_column import column, listed_head
from .model_calls import draft_in
from .names import Address, address, checked_labels, names_in, prefix_of
from .refused import log_refused, note_counted, without_counted
from .saving import append_drafts
from .shared_state import SharedState
from .stored import RECEIPT, Entry, Position, Stored, first_event

T = TypeVar("T")


class _Listed(Stored):
    """Lists have a cache of their own, so that a long one does not push the conversations in use out of theirs."""


class TurnlogSessionService(BaseSessionService):
    """A session service for ADK's runner. It is cheap to make, and needs no closing.

    Each session is labelled with its `app` and its `user`, and also with `labels`. Services share sessions and state
    only if their `labels` are equal. A write waits up to `wait` seconds for another to end, and then raises
    `SessionBusy`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """Make a batch go through a subclass's `append_event`, which may take something out, as ADK's services do."""
        super().__init_subclass__(**options)
        ours = TurnlogSessionService
        if cls.append_event is not ours.append_event and cls.append_events is ours.append_events:
            cls.append_events = BaseSessionService.append_events  # type: ignore[method-assign]

    def __init__(self, store: SessionStore, *, labels: Mapping[str, str] | None = None, wait: float = 30.0) -> None:
        self.store = store
        self._labels, self._wait = checked_labels(labels), wait
        self._logs, self._shared = Conversations(store, Stored), SharedState(store)
        self._listed = Conversations(store, _Listed)
        store.projections.register(column)
        self._appending: WeakValueDictionary[tuple[object, int], asyncio.Lock] = WeakValueDictionary()

    def id_of(self, *, app_name: str, user_id: str, session_id: str) -> str:
        """Return the id that the store knows a session by."""
        return self._address(app_name, user_id, session_id).id

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        session_id = (session_id or "").strip() or new_uuid()
        scopes, now = scopes_of(state or {}), get_time()
        state = merged(await self._run(partial(self._create, app_name, user_id, session_id, scopes, now)))
        return Session(id=session_id, app_name=app_name, user_id=user_id, state=state, last_update_time=now)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        return await self._run(partial(self._get, app_name, user_id, session_id, config or GetSessionConfig()))

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        """Return the sessions with their state and without their events, the one that was last updated at the end."""
        return ListSessionsResponse(sessions=await self._run(partial(self._list, app_name, user_id)))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete a session with its sub-agents' sessions. The user's and the app's state stay."""
        at = self._address(app_name, user_id, session_id)

        def delete() -> None:
            self._shared_state(app_name, user_id)  # This settles any change whose receipt is in the session.
            with suppress(SessionNotFound):
                self.store.delete(at.id, labels=at.labels)

        await self._run(delete)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await self._run(partial(self._shared.read, self._owners(app_name, user_id)[1]))

    async def append_event(self, session: Session, event: Event) -> Event:
        """Append an event durably. Raises `StaleSessionError` if the stored session has events that `session` lacks."""
        return (await TurnlogSessionService.append_events(self, session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Append events durably. A crash or a refused event keeps none of them, and none of their state."""
        events = list(events)
        if drafts := [draft_in(session, event) for event in events if not event.partial]:
            # If a cancellation left `session` behind the store, the runner could not log that it was cancelled.
            writing = asyncio.ensure_future(self._append(session, drafts))
            try:
                await asyncio.shield(writing)
            except asyncio.CancelledError:
                await asyncio.gather(asyncio.shield(writing), return_exceptions=True)
                raise
        return events

    async def close(self) -> None:
        """Do nothing, since the store belongs to the caller. ADK's database services have this method too."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _run(self, call: Callable[[], T]) -> T:
        return await retry_while_busy(call, self._wait)

    def _address(self, app_name: str, user_id: str, session_id: str) -> Address:
        return address(app_name, user_id, session_id.strip(), labels=self._labels)

    def _owners(self, app_name: str, user_id: str) -> tuple[Address, Address]:
        """Return where the app's and the user's state are kept."""
        return address(app_name, labels=self._labels), address(app_name, user_id, labels=self._labels)

    def _shared_state(self, app_name: str, user_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
        app, user = self._owners(app_name, user_id)
        return self._shared.read(app), self._shared.read(user)

    def _create(self, app_name: str, user_id: str, session_id: str, scopes: Scopes, now: float) -> Scopes:
        """Create a session, and return its whole state."""
        of_app, of_user = self._shared_state(app_name, user_id)
        at = self._address(app_name, user_id, session_id)
        changes = zip(self._owners(app_name, user_id), (scopes.app, scopes.user), strict=True)
        with self._shared.changing(changes, at.id, 0) as receipt:
            seed = [first_event(scopes.session, now)]
            if receipt is not None:
                seed.append(seed[0] | {"seq": 1, "type": RECEIPT, "data": receipt})
            try:
                self.store.create(at.id, seed=seed, labels=at.labels).close()
            except SessionExists:
                raise AlreadyExistsError(f"Session with id {session_id} already exists.") from None
        return Scopes(of_app | scopes.app, of_user | scopes.user, scopes.session)

    def _get(self, app_name: str, user_id: str, session_id: str, config: GetSessionConfig) -> Session | None:
        at = self._address(app_name, user_id, session_id)
        with collector_paused():
            with self._logs.reading(at.id, at.labels) as (view, stored):
                if view is None:
                    return None
                entries = [] if config.num_recent_events == 0 else _chosen(stored.entries(view), config)
                if (position := (head := stored.head(view)).position) is None:
                    return None
                own_state = head.state()
            return Session(
                id=session_id.strip(),
                app_name=app_name,
                user_id=user_id,
                state=merged(Scopes(*self._shared_state(app_name, user_id), own_state)),
                events=[Event.model_validate_json(entry.json) for entry in entries],
                last_update_time=position.time,
            )

    @collector_paused()
    def _list(self, app_name: str, user_id: str | None) -> list[Session]:
        wanted = [app_name] if user_id is None else [app_name, user_id]
        listed, of_users, prefix = [], {}, prefix_of(self._labels)
        for row in all_rows(self.store, address(*wanted, labels=self._labels).labels):
            names = names_in(row.id, prefix)
            if len(names) < 2 or names[: len(wanted)] != wanted:  # It holds the app's state or is a fork.
                continue
            if len(names) == 2:
                of_users[names[1]] = row
            # A fork can be given another user's id. A list of one user's sessions has checked that label already.
            elif len(names) == 3 and (user_id is not None or row.header.labels.get("user") == names[1]):
                listed.append((row, names))
        heads = {row.id: listed_head(row) for row, _ in listed}
        heads |= self._listed.read_listed([row for row, _ in listed if heads[row.id] is None], _state_and_time)
        of_app = self._shared.read(address(app_name, labels=self._labels))
        users = {user for _, (_, user, _) in listed}
        states = self._shared.read_listed([row for user, row in of_users.items() if user in users])
        sessions = []
        for row, (_, user, id) in listed:
            if (head := heads[row.id]) is None:
                continue
            own_state, time = head
            of_user = states.get(of_users[user].id, {}) if user in of_users else {}
            state = _copied(merged(Scopes(of_app, of_user, own_state)))
            sessions.append(Session(id=id, app_name=app_name, user_id=user, state=state, last_update_time=time))
        return sorted(sessions, key=lambda session: (session.last_update_time, session.user_id, session.id))

    async def _append(self, session: Session, drafts: Sequence[Draft]) -> None:
        # Tasks that share a session object take turns, so that none finds it behind another's write.
        async with self._appending.setdefault((asyncio.get_running_loop(), id(session)), asyncio.Lock()):
            await self._run(partial(self._write, session, drafts))
            session.last_update_time = drafts[-1].event.timestamp
            for draft in drafts:
                await super().append_event(session, draft.event)

    def _write(self, session: Session, drafts: Sequence[Draft]) -> None:
        at = self._address(session.app_name, session.user_id, session.id)
        drafts = [without_counted(at.id, draft) for draft in drafts]
        of_app = {key: value for draft in drafts for key, value in draft.state.app.items()}
        of_user = {key: value for draft in drafts for key, value in draft.state.user.items()}
        changes = zip(self._owners(session.app_name, session.user_id), (of_app, of_user), strict=True)

        def check(log: Log, stored: Stored) -> None:
            if (position := stored.head(log).position) is None:
                raise SessionNotFound(f"session {at.id!r} was not made by ADK.")
            _refuse_stale(session, position)

        def append(log: Log, stored: Stored) -> None:
            check(log, stored)
            append_drafts(self._logs, log, drafts)

        try:
            if not (of_app or of_user):
                self._logs.write(at.id, append, labels=at.labels, create=False)
                return
            # The shared state is settled last, once the session's own commit has succeeded or failed.
            with ExitStack() as settling, self._logs.writing(at.id, labels=at.labels, create=False) as (log, stored):
                check(log, stored)
                receipt = settling.enter_context(self._shared.changing(changes, at.id, log.seq))
                with log.together():
                    append_drafts(self._logs, log, drafts)
                    if receipt is not None:
                        log.append(RECEIPT, receipt)
        except SessionNotFound:
            raise SessionNotFoundError(f"Session {session.id} not found. Create it first.") from None
        except StaleSessionError:
            if spent := [draft for draft in drafts if "usage" in draft.spent]:
                with suppress(SessionNotFound):
                    self._logs.write(at.id, lambda log, _: log_refused(log, spent), labels=at.labels, create=False)
                note_counted(at.id, spent)
            raise


def _state_and_time(view: SessionView, stored: Stored) -> tuple[dict[str, Any], float] | None:
    """Return a session's own state and the time of its last update, or None if ADK has never written to it."""
    head = stored.head(view)
    return None if head.position is None else (head.state(), head.position.time)


def _copied(state: dict[str, Any]) -> Any:
    """Return a deep copy of a state. Going through JSON is quicker than `deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(state))


def _chosen(entries: list[Entry], config: GetSessionConfig) -> list[Entry]:
    if (earliest := config.after_timestamp) is not None:
        entries = [entry for entry in entries if entry.time >= earliest]
    return entries[-(config.num_recent_events or 0) :]


def _refuse_stale(session: Session, stored: Position) -> None:
    """Raise unless a session object has seen the last write.

    It has if it holds the last event. One that was loaded without that event is judged by its time, unless an event
    of its own accounts for that time.
    """
    if stored.id is None and not session.events:
        return
    if any(event.id == stored.id for event in reversed(session.events)):
        return
    is_tie = bool(session.events) and session.events[-1].timestamp == stored.time
    if session.last_update_time != stored.time or is_tie:
        raise StaleSessionError(
            f"Session {session.id} has been modified in storage since it was loaded, so nothing was appended. "
            "Load it again with get_session."
        )
