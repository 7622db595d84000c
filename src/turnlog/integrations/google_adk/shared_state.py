"""Keeps an app's state, and each user's, in a log of its own, and changes it atomically with a conversation.

Two logs cannot share a commit, so the conversation's commit decides. A writer owns the state's log, and then:

1. commits the change there as a proposal, which nobody reads as state;
2. commits the conversation's events, with a receipt that has the proposal's token;
3. settles the proposal: it becomes state if the receipt is there, and is dropped otherwise.

Whoever finds a proposal at the end of a log that nobody owns does the third step.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from typing import Any

from ...log.errors import SessionNotFound
from ...log.events import Event
from ...log.values import to_json
from ...sessions.read.pages import SessionRow
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ...store.store import SessionStore
from ..fold_cache import Conversations
from ..listing import all_rows
from ..lossless import pack, unpack
from .list_column import listed_head
from .names import Address
from .stored import PROPOSAL, RECEIPT, STATE, Position, Stored, newest_first, state_data


class _StoredState(Stored):
    """The fold of a state's log."""

    types = (STATE, PROPOSAL)

    def __init__(self) -> None:
        super().__init__()
        self._has_seen_the_end = False
        self._proposal: Mapping[str, Any] | None = None

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        self._note_last(event)
        if event.type == STATE:
            super().apply(event, blob)

    def proposal(self, source: Session | SessionView) -> Mapping[str, Any] | None:
        """Return the data of the proposal that is not yet settled, if there is one."""
        if not self._has_seen_the_end:
            # The log may end in an event that is not the adapter's, such as a title.
            self._note_last(next(newest_first(source, self.types), None))
        return self._proposal

    def _note_last(self, event: Event[Any] | None) -> None:
        self._has_seen_the_end = True
        self._proposal = event.data if event is not None and event.type == PROPOSAL else None


class _ListedState(_StoredState):
    """Lists have a cache of their own, so that a long one does not push out the states that are in use."""


def _settled_state(view: SessionView, stored: _StoredState) -> dict[str, Any] | None:
    """Return the state in a log, or None if a proposal must be settled first."""
    return stored.head(view).state() if stored.proposal(view) is None else None


class SharedState:
    """Reads and changes the state that spans sessions. Its methods raise `SessionBusy` while another change is made."""

    def __init__(self, store: SessionStore) -> None:
        self._store, self._logs = store, Conversations(store, _StoredState)
        self._listed: Conversations[_StoredState] = Conversations(store, _ListedState)

    def read(self, owner: Address) -> dict[str, Any]:
        with self._logs.reading(owner.id, owner.labels) as (view, stored):
            if view is None:
                return {}
            if (state := _settled_state(view, stored)) is not None:
                return state
        with self._owning(owner) as session, self._logs.cached(owner.id, session) as stored:
            return stored.head(session).state()

    def read_listed(self, owners: Sequence[SessionRow]) -> dict[str, dict[str, Any]]:
        """Return, by id, the state in each of the listed logs. Do not change what it returns."""
        states: dict[str, dict[str, Any] | None] = {row.id: head[0] for row in owners if (head := listed_head(row))}
        states |= self._listed.read_listed([row for row in owners if row.id not in states], _settled_state)
        return {
            row.id: self.read(Address(row.id, row.header.labels)) if (state := states.get(row.id)) is None else state
            for row in owners
        }

    @contextmanager
    def changing(
        self, changes: Iterable[tuple[Address, Mapping[str, Any]]], conversation: str, seq: int
    ) -> Iterator[Mapping[str, str] | None]:
        """Make changes if, and only if, the block commits a receipt at `seq` in the conversation.

        It yields the receipt's data, or None if nothing would change. A block that has not committed the receipt
        must raise.
        """
        token = secrets.token_hex(16)
        # An app's log outlives its users' sessions, so it must not hold their ids.
        proposal = {"token": token, "conversation": _digest(conversation), "seq": seq}
        with ExitStack() as stack:
            is_needed = is_committed = False

            def settle(session: Session) -> None:
                self._settle(session, conversation, is_committed=is_committed)

            for owner, values in changes:
                if values and _differs(self.read(owner), values):
                    session = stack.enter_context(self._owning(owner))
                    session.append(PROPOSAL, proposal | {"values": pack(dict(values))})
                    with self._logs.cached(owner.id, session):  # The fold takes the proposal while it is in memory.
                        session.flush()
                    stack.callback(settle, session)
                    is_needed = True
            yield {"token": token} if is_needed else None
            is_committed = True

    @contextmanager
    def _owning(self, owner: Address) -> Iterator[Session]:
        """Own a state's log, and first settle what a crash left in it."""
        with self._logs.writing(owner.id, labels=owner.labels) as (session, _):
            self._settle(session)
            yield session

    def _settle(self, session: Session, conversation: str | None = None, *, is_committed: bool = False) -> None:
        with self._logs.cached(session.id, session) as stored:
            if (proposal := stored.proposal(session)) is None:
                return
            if conversation is None:
                ids = (row.id for row in all_rows(self._store, session.header.labels))
                conversation = next((id for id in ids if _digest(id) == proposal["conversation"]), None)
            head = stored.head(session)
            position = Position(time.time(), session.seq if head.position is None else head.position.base)
            if is_committed or (conversation is not None and self._has_receipt(conversation, proposal)):
                head.save(session, unpack(proposal["values"]), position)
            else:
                session.append(STATE, state_data({}, position))

    def _has_receipt(self, conversation: str, proposal: Mapping[str, Any]) -> bool:
        with suppress(SessionNotFound):
            receipts = self._store.read(conversation).events.select(RECEIPT, start=proposal["seq"])
            return any(receipt.data["token"] == proposal["token"] for receipt in receipts)
        return False


def _differs(state: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """Return whether `values` would change the state. Their JSON is compared, because 1 equals True."""
    return any(key not in state or to_json(state[key]) != to_json(value) for key, value in values.items())


def _digest(id: str) -> str:
    return sha256(id.encode()).hexdigest()
