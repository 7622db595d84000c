"""Implements the SDK's `Session` over a turnlog session that is owned only for a write or a run.

The SDK's wrappers look for some underscore methods on a store, and without them compact and pop in ways that can lose
items. Those are implemented here too.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from copy import deepcopy
from typing import Any, TypeVar

from agents import RunHooks, SessionABC, SessionSettings, TResponseInputItem
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from ...log.errors import SessionBusy, SessionNotFound
from ...runtime.sync_async import twin
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ...store.store import SessionStore
from .. import runs
from ..appender import all_or_nothing
from ..dropped_blocks import safe_to_drop
from ..fold_cache import Conversations, retry_while_busy
from ..redactions import ReadPoint
from ..request_header import UNSEEN, log_header
from .compaction import Origin, Snapshot, origins_of, replace_last
from .convert import field
from .drafts import Drafts, refuse_encrypted
from .history import History, last_of
from .in_use import Uses
from .recording import RecordedRun, Recording, recorded
from .replacing import Replacement, compacting_caller, replacement_of
from .saving import append_items, pop, replace_items
from .superseding import superseded_by

T = TypeVar("T")


class TurnlogSession(SessionABC):
    """A session for the SDK's runner. It is cheap to make, and needs no closing.

    A new session is given `labels`. Every read and write raises `SessionExists` if the session has another value
    for one of them. A write or a recording waits up to `wait` seconds for another to end, and then raises
    `SessionBusy`. If the session is deleted, writes raise `SessionNotFound` until a new run begins, or `get_items`
    is called outside one. If it is redacted after a read, adding items raises `RedactedMeanwhile` until then.
    """

    _preserves_history_on_append = True
    """This spares the SDK's compaction a read after each write. The SDK does not look for it in a base class."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._preserves_history_on_append = cls._keeps_items_as_given()

    @classmethod
    def _keeps_items_as_given(cls) -> bool:
        """Return False for a subclass that may change or drop items, whose methods the SDK must not go around."""
        return cls.get_items is TurnlogSession.get_items and cls.add_items is TurnlogSession.add_items

    def __init__(
        self,
        session_id: str,
        store: SessionStore,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        wait: float = 30.0,
    ) -> None:
        self.session_id, self.store = session_id, store
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._labels = None if labels is None else dict(labels)
        self._wait = wait
        self._conversations = Conversations(store, History)
        self._uses = Uses()
        self._replacement: Replacement | None = None
        """This is the latest replacement. While it is open, other tasks read from it too."""

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the items, or the last `limit` of them. A negative limit returns them all."""
        window, limit = self._take_history_window(), resolve_session_limit(limit, self.session_settings)
        if window is not None:  # The runner learns of the limit this way, when a wrapper hides the settings.
            window.limit = limit
        count = None if limit is None or limit < 0 else limit
        if (replacement := replacement_of(self) or self._replacement) is not None and replacement.is_open:
            stored = [] if replacement.has_this_task else (await twin(self._read)(None))[1]
            if replacement.is_open:  # Otherwise the read may have found it stored.
                return deepcopy(last_of(replacement.outcome(stored), count))
        if isinstance(run := runs.current(self.store, self.session_id), RecordedRun):
            await run.before_read()
        if (drafts := self._drafts()) is not None and limit is not None:
            drafts.note_read()
        found, items = await twin(self._read)(count)
        self._uses.note_read(found)
        return items

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append the items durably. A crash or a refused item keeps none of them."""
        drafts, use, items = self._drafts(), self._uses.current(), list(items)

        def add(session: Session, history: History) -> None:
            use.check(session)
            edits = superseded_by(items, session, history)
            with all_or_nothing(session, session.seq):
                if drafts is not None:
                    drafts.save(items)
                else:
                    if any(map(_is_reply, items)):  # Only a recording sees the request.
                        log_header(session, UNSEEN, _header_of(session))
                    append_items(session, items)
                for seq, kept in edits:
                    replace_items(session, seq, kept)

        if (replacement := replacement_of(self)) is not None:
            replacement.items += deepcopy(items)
        elif items:
            await self._write(add)

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the last item out of the history. The log keeps it."""
        return await self._pop_item_with_validation()

    _validatable_pop = pop_item

    async def _pop_item_with_validation(
        self, validate: Callable[[TResponseInputItem], None] | None = None
    ) -> TResponseInputItem | None:
        """Pop the last item unless `validate` raises for it. `EncryptedSession` checks its key this way."""
        if (replacement := replacement_of(self)) is not None:
            if replacement.items and validate is not None:
                validate(replacement.items[-1])
            return replacement.items.pop() if replacement.items else None
        popped: TResponseInputItem | None = await self._edit(lambda session, history: pop(session, history, validate))
        return popped

    async def clear_session(self) -> None:
        """Empty the history. The log keeps it, until `store.delete`."""
        if (replacement := replacement_of(self)) is not None:
            replacement.items.clear()
        elif (caller := compacting_caller()) is not None:
            _, cleared = await twin(self._read)(None)
            self._replacement = Replacement(self, caller, cleared, lambda done: self._replace(done.items, done))
        else:
            await self._edit(lambda session, history: session.rewind(before=0))

    @safe_to_drop
    @asynccontextmanager
    async def recording(self, hooks: RunHooks[Any] | None = None) -> AsyncIterator[Recording]:
        """Own the session for a run, and yield the `hooks` to pass to the runner. They also call your `hooks`."""
        runs.refuse_nesting(self.store, self.session_id)
        refuse_encrypted(self.session_id, await twin(self._last_item)())
        async with (
            self._conversations.holding(self.session_id, wait=self._wait, labels=self._labels) as session,
            recorded(RecordedRun(session, await twin(_header_of)(session), hooks), self.store) as recording,
        ):
            self._uses.note_read(ReadPoint.of(session))
            yield recording

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[TResponseInputItem], bool] | None = None
    ) -> Snapshot | None:
        """Return the last `limit` items for the SDK to compact, with a way to replace them in one commit."""
        if not self._keeps_items_as_given():
            return None
        complete, items, origins = await twin(self._last_items)(limit)

        async def replace_suffix(start: int, summary: list[Any]) -> bool:
            expected = origins[start:]

            def replace(session: Session, history: History) -> bool:
                if origins_of(session, history, len(expected)) != expected:
                    return False
                replace_last(session, history, len(expected), summary, prune_prefix)
                return True

            return bool(expected and await self._edit(replace))

        return Snapshot(items, complete, replace_suffix)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Replace the whole history in one commit, for `run_compaction`. After False, the SDK clears and then adds."""
        if not self._keeps_items_as_given() or type(self).clear_session is not TurnlogSession.clear_session:
            return False
        await self._replace(items)
        return True

    async def _replace(self, items: list[Any], replacement: Replacement | None = None) -> None:
        """Put `items` in place of the history. If they are a `replacement`'s, what was added since it began is kept."""
        use = self._uses.current()

        def replace(session: Session, history: History) -> bool:
            use.check(session)
            new = items if replacement is None else replacement.outcome(history.load(session).items(None))
            with all_or_nothing(session, session.seq):
                session.rewind(before=0)
                append_items(session, new)
            return True

        if not await self._edit(replace):
            await TurnlogSession.add_items(self, items)

    def _last_items(self, limit: int) -> tuple[bool, list[Any], list[Origin]]:
        """Return whether the last `limit` items are all that there are, those items, and their origins."""
        with self._repaired(limit + 1) as (view, history):
            origins = [] if view is None else origins_of(view, history, limit + 1)
            return len(origins) <= limit, history.items(limit), origins[max(len(origins) - limit, 0) :]

    def _drafts(self) -> Drafts | None:
        """Return the drafts of the run that this task is recording, if there is one, and note who runs it."""
        run = runs.current(self.store, self.session_id)
        if not isinstance(run, RecordedRun):
            return None
        run.note_runner()
        return run.drafts

    def _read(self, limit: int | None) -> tuple[ReadPoint | None, list[Any]]:
        with self._repaired(limit) as (view, history):
            return None if view is None else ReadPoint.of(view), history.items(limit)

    def _last_item(self) -> list[Any]:
        with self._conversations.reading(self.session_id, self._labels) as (view, history):
            return [] if view is None else history.load(view, 1).items(1)

    def _is_empty(self) -> bool:
        with self._repaired(1) as (_, history):
            return history.head is None

    @contextmanager
    def _repaired(self, count: int | None) -> Iterator[tuple[SessionView | None, History]]:
        """Yield a view and the history with its last `count` items loaded, after any repair that a crash calls for."""
        with self._conversations.reading(self.session_id, self._labels) as (view, history):
            if view is None or view.status == "idle" or not view.closers:
                yield view, history if view is None else history.load(view, count)
                return
        with suppress(SessionBusy, SessionNotFound):  # A busy session has a live run, and needs no repair.
            self.store.resume(self.session_id, labels=self._labels).close()
        with self._conversations.reading(self.session_id, self._labels) as (view, history):
            yield view, history if view is None else history.load(view, count)

    async def _edit(self, change: Callable[[Session, History], T]) -> T | None:
        """Apply `change` unless the history is empty, so that an edit never creates a session."""
        drafts = self._drafts()

        def edit(session: Session, history: History) -> T:
            with nullcontext() if drafts is None else drafts.set_aside():
                return change(session, history)

        return None if await twin(self._is_empty)() else await self._write(edit)

    async def _write(self, change: Callable[[Session, History], T]) -> T:
        """Apply `change` in one write, to the session that this task is recording if there is one."""
        run, use = runs.current(self.store, self.session_id), self._uses.current()

        def write() -> T:
            id, labels, same_as = self.session_id, self._labels, None if use.start is None else use.start.header
            if run is None:
                # The start is noted only afterwards, since a first attempt may be on a session that is gone.
                start, result = self._conversations.write(
                    id,
                    lambda session, history: (ReadPoint.of(session), change(session, history)),
                    labels=labels,
                    same_as=same_as,
                )
                use.start = use.start or start
                return result
            with self._conversations.writing(id, held=run.session, labels=labels, same_as=same_as) as owned:
                use.start = use.start or ReadPoint.of(run.session)
                return change(*owned)

        return await retry_while_busy(write, self._wait)


def _header_of(session: Session) -> Mapping[str, Any]:
    event = session.request_header()
    return UNSEEN if event is None else event.data


def _is_reply(item: Any) -> bool:
    return field(item, "role") == "assistant" or field(item, "type").endswith("_call")
