"""`SessionStore`, the entry point to the sessions of one database.

The class only names and documents each call. Its logic belongs in a module beside this one, or under `sessions/` or
`maintenance/`, as a function that takes the store's `LiveSessions`.
"""

import builtins
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from typing import Any, Literal, Self, overload

from ..log.arguments import check_range, checked_seconds
from ..log.blocks import Content
from ..log.events import Event
from ..log.header import check_id
from ..log.payloads import Payload
from ..maintenance.disk_usage import DiskUsage, disk_usage
from ..maintenance.mirrors import Mirrors
from ..maintenance.prune import Choice, Pruned, delete, prune
from ..maintenance.prune_events import empty_events
from ..maintenance.redact.report import Redacted
from ..maintenance.search.query import Hits, search
from ..maintenance.usage.kept import set_billing_labels
from ..maintenance.usage.periods import Calendar
from ..maintenance.usage.prices import PriceTable
from ..maintenance.usage.report import Question, UsageReport, token_usage
from ..projections.builtin import BUILTIN_PROJECTIONS
from ..projections.registry import Registry
from ..runtime.listeners import Registration
from ..runtime.sync_async import arun, in_event_loop, run, twin, upkeep_twin
from ..sessions.ownership import bulk_import
from ..sessions.ownership.bulk_import import Imported, NewSession
from ..sessions.ownership.group_commit import borrows_a_blob, has_more_than_chunks
from ..sessions.ownership.lazy_session import LazySession
from ..sessions.ownership.live_sessions import LiveSessions
from ..sessions.read import pages
from ..sessions.read.follow import Follower
from ..sessions.read.inbox_rows import InboxRow, read_inbox
from ..sessions.read.pages import Page, SessionList
from ..sessions.read.views import Reader, SessionView
from ..sessions.session import Session
from ..sessions.write.new_log import Seed
from ..sessions.write.policy import CachePolicy
from ..storage.backends.connect import connect
from ..storage.database import Database
from ..storage.encryption.database import is_encrypted
from ..storage.encryption.keys import change_key
from ..storage.encryption.secret import KeyArgument, checked_secret
from ..storage.incarnations import incarnations_of
from ..storage.session_list import Status
from ..storage.store_scans import Progress
from . import naming, opening
from .approvals import ApprovalList, decide, list_approvals
from .erase import erasing
from .opening import Labels
from .opening import Path as Path
from .projection_cache import ProjectionCache
from .projections import Projections
from .send import TurnChoice, cancel, send, withdraw
from .submit import Outcome, Submission, awaiting_outcome, submit

_POLICY = CachePolicy(events=200, seconds=5.0)


def open(
    url: Path,
    *,
    create: bool = True,
    timeout: float = 30.0,
    encryption_key: KeyArgument = None,
    checkpoint_events: int = _POLICY.events,
    checkpoint_seconds: float = _POLICY.seconds,
) -> "SessionStore":
    """Open a store: a SQLite file, a `postgresql://` URL, or `":memory:"`.

    `timeout` is how many seconds a write waits for another writer's lock. Besides at creation, at a
    turn's end and at close, projections are checkpointed after `checkpoint_events` or `checkpoint_seconds`.

    `encryption_key` encrypts a new store, and unlocks one that is encrypted. By default it is the environment's
    `TURNLOG_ENCRYPTION_KEY`, and False means no key. Raises `EncryptionKeyError` if it does not fit the store.
    """
    check_range("checkpoint_events", checkpoint_events, 1)
    policy = CachePolicy(checkpoint_events, checked_seconds("checkpoint_seconds", checkpoint_seconds))
    timeout = min(checked_seconds("timeout", timeout), 1e6)
    return SessionStore(connect(url, create=create, timeout=timeout, key=encryption_key), policy)


aopen = twin(open)


class SessionStore:
    """An open store of sessions, which any thread may use.

    Closing it closes its live sessions, and so does a normal exit of the process.
    """

    def __init__(self, db: Database, policy: CachePolicy = _POLICY) -> None:
        self._db = db
        self._live_sessions = LiveSessions(db, Registry(BUILTIN_PROJECTIONS), policy)
        self.projections = Projections(self._live_sessions)
        self.projection_cache = ProjectionCache(self._live_sessions)

    def create(
        self,
        id: str | None = None,
        *,
        seed: Seed = (),
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        created_at: int | None = None,
    ) -> Session:
        """Create a session. It is durable at once, and this store owns it until it is closed.

        `seed` is a log to start from, with seqs from 0. With a `parent`, it counts as inherited, and the new
        session gets those of the parent's labels that `labels` does not name.
        """
        return run(opening.creating(self._live_sessions, id, seed, cwd, parent, labels, created_at))

    async def acreate(
        self,
        id: str | None = None,
        *,
        seed: Seed = (),
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        created_at: int | None = None,
    ) -> Session:
        return await arun(opening.creating(self._live_sessions, id, seed, cwd, parent, labels, created_at))

    def resume(
        self, id: str, *, wait: float = 0, expect_seq: int | None = None, labels: Labels | None = None
    ) -> Session:
        """Take a session over, and repair it if it was cut off. See `session.recovery`.

        Raises `SessionBusy` if it still has an owner after `wait` seconds, and `SeqMismatch` if the log
        does not have `expect_seq` events. Raises `SessionExists`, having changed nothing, if the session has
        another value for one of `labels`.
        """
        return run(opening.resuming(self._live_sessions, id, wait, expect_seq, labels))

    async def aresume(
        self, id: str, *, wait: float = 0, expect_seq: int | None = None, labels: Labels | None = None
    ) -> Session:
        return await arun(opening.resuming(self._live_sessions, id, wait, expect_seq, labels))

    def open_session(
        self,
        id: str,
        *,
        wait: float = 0,
        expect_seq: int | None = None,
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        created_at: int | None = None,
    ) -> Session:
        """Resume a session, or create it if there is none. `cwd`, `parent` and `created_at` apply only to a new one.

        Raises `SessionExists`, having changed nothing, if the session has another value for one of `labels`. Inside
        an event loop the session is acquired by `async with`, or else by its first use.
        """
        acquiring = opening.opener(self._live_sessions, id, wait, expect_seq, cwd, parent, labels, created_at)
        return LazySession(acquiring) if in_event_loop() else run(acquiring())

    async def aopen_session(
        self,
        id: str,
        *,
        wait: float = 0,
        expect_seq: int | None = None,
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        created_at: int | None = None,
    ) -> Session:
        acquiring = opening.opener(self._live_sessions, id, wait, expect_seq, cwd, parent, labels, created_at)
        return await arun(acquiring())

    def fork(
        self,
        source: Reader | str,
        *,
        at: int | None = None,
        id: str | None = None,
        labels: Labels | None = None,
        keep_pending: bool = False,
    ) -> Session:
        """Create a session that starts as `source` through seq `at`, by default its last. No event is copied.

        It keeps the source's `cwd`, and its labels unless given others. If a turn was open there, the fork closes it.
        A call that waits for approval stays with the source. With `keep_pending` it waits in the fork too, undecided.
        """
        return run(opening.forking(self._live_sessions, source, at, id, labels, keep_pending))

    async def afork(
        self,
        source: Reader | str,
        *,
        at: int | None = None,
        id: str | None = None,
        labels: Labels | None = None,
        keep_pending: bool = False,
    ) -> Session:
        return await arun(opening.forking(self._live_sessions, source, at, id, labels, keep_pending))

    def read(self, id: str, *, at: int | None = None, labels: Labels | None = None) -> SessionView:
        """Return a read-only view of a session as it stands, or through seq `at`. It needs no ownership.

        Raises `SessionExists` if the session has another value for one of `labels`.
        """
        return opening.read(self._live_sessions, id, at, labels)

    def read_many(self, rows: Iterable[pages.SessionRow]) -> builtins.list[SessionView]:
        """Return a view of each listed session that still exists. Their newest events are read together."""
        return [*opening.read_many(self._live_sessions, [*rows])]

    def incarnations(self, rows: Iterable[pages.SessionRow]) -> dict[str, str]:
        """Return, by id, the `incarnation` of each listed session. One that is gone since may be left out."""
        listed = {row.id: pages.stored_row_of(row) for row in rows}
        return incarnations_of(self._live_sessions.db, listed)

    def get_live(self, id: str) -> Session | None:
        """Return the session if this store has it open, and otherwise None."""
        return self._live_sessions.get(check_id(id))

    def live(self) -> builtins.list[Session]:
        """Return the sessions that this store has open, oldest first."""
        return self._live_sessions.sessions()

    def delete(self, id: str, *, expect_seq: int | None = None, labels: Labels | None = None) -> None:
        """Remove a session that nobody has open, with its sub-agents. Its forks stay whole.

        Raises `SeqMismatch` if the log does not have `expect_seq` events, and `SessionExists` if the session has
        another value for one of `labels`. `prune` also shrinks and cleans the files.
        """
        delete(self._live_sessions, id, expect_seq, opening.label_check(labels))

    def list(
        self,
        *,
        limit: int = 50,
        cursor: str | None = None,
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        status: Status | None = None,
        tags: Iterable[str] | None = None,
        roots: bool = False,
    ) -> SessionList:
        """Return a page of the sessions that match every filter given, last updated first. No events are read.

        A session must have all of `tags`. `roots` leaves out every session that has a parent, except forks.
        """
        hashes = pages.filter_tags(opening.path_text(cwd), parent, labels, tags)
        summary = self._live_sessions.registry.table.summary
        return pages.list_sessions(self._db, summary, limit, cursor, pages.checked_filter(hashes, status, roots=roots))

    def set_title(self, id: str, title: str) -> None:
        """Rename a session, whatever its status. An empty title brings back the one from its first prompt."""
        naming.set_title(self._live_sessions, id, title)

    def tag(self, id: str, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> tuple[str, ...]:
        """Change a session's tags, whatever its status, and return those that it now has."""
        return naming.tag(self._db, id, add, remove)

    def page(self, id: str, *, before: int | None = None, messages: int = 50, rewound: bool = False) -> Page:
        """Return the last `messages` of the transcript as it stood before seq `before`.

        The transcript includes messages that were compacted. It includes those that were rewound only with `rewound`.
        """
        return pages.read_page(self._live_sessions.stored(id), before, messages, rewound=rewound)

    def follow(self, id: str, *, after: int = -1, idle_timeout: float | None = None) -> Iterator[Event[Any]]:
        """Yield every durable event after seq `after`, once and in order, whichever process writes it.

        The iterator waits for more for ever, or until `idle_timeout` seconds pass without one.
        """
        follower = Follower(self._db, id, after, idle_timeout)
        follower.bind()
        return iter(follower)

    def afollow(self, id: str, *, after: int = -1, idle_timeout: float | None = None) -> AsyncIterator[Event[Any]]:
        return aiter(Follower(self._db, id, after, idle_timeout))

    def send(self, id: str, payload: Payload | Content, *, key: str | None = None, turn: TurnChoice = None) -> bool:
        """Put an event in a session's inbox, to be appended at the owner's next step or at the next `resume`.

        Plain content becomes a `steering/message`. The inbox entry is durable on return. Returns False, and sends
        nothing, if `key` has been used before. With `turn`, which is "running" or a turn's number, the event enters
        that turn or none: if the turn ends first, it stays in the inbox as `undelivered`.
        """
        db = self._db if turn is None else self._live_sessions.stored(id).db  # That commits a live turn's start.
        return send(db, id, payload, key, turn=turn)

    def inbox(self, id: str) -> builtins.list[InboxRow]:
        """Return what was sent to a session and is not in its log, oldest first."""
        return read_inbox(self._live_sessions.stored(id))[1]

    def withdraw(self, id: str, key: str) -> bool:
        """Take an entry out of a session's inbox, so that it never enters the log. Its key stays used.

        Returns False if the entry is not there, or if the owner has begun to deliver it.
        """
        return withdraw(self._live_sessions, id, key)

    def submit(
        self,
        id: str,
        prompt: Content | None = None,
        *,
        key: str | None = None,
        labels: Labels | None = None,
        queue: str = "default",
        before: int | None = None,
        data: object = None,
        cwd: Path | None = None,
    ) -> Submission:
        """Queue a prompt for a `Worker`, durably. The session is created if need be, with `labels` and `cwd`.

        `before` rewinds first, and with no prompt the turn carries on from the history. `data` is JSON for the
        handler. A repeated `key` submits nothing, and returns the first submission. Raises `SessionExists` if the
        session has another value for one of `labels`, and `QueueFull` if it has too many unfinished prompts.
        """
        return submit(
            self._live_sessions,
            id,
            prompt,
            key=key,
            labels=labels,
            queue=queue,
            before=before,
            data=data,
            cwd=opening.path_text(cwd),
        )

    def outcome(self, submission: Submission, *, wait: float = 0) -> Outcome | None:
        """Return how a submission ended, or None if it is still unfinished after `wait` seconds."""
        return run(awaiting_outcome(self._live_sessions, submission, wait))

    async def aoutcome(self, submission: Submission, *, wait: float = 0) -> Outcome | None:
        return await arun(awaiting_outcome(self._live_sessions, submission, wait))

    def cancel(self, id: str) -> bool:
        """End the oldest unfinished submission for good, or else stop a turn that is driven by hand.

        A running turn raises `TurnCancelled` in its owner. Returns False if there is no submission, and the stored
        log shows no turn.
        """
        return cancel(self._live_sessions, id)

    def approvals(self, *, labels: Labels | None = None, limit: int = 50, cursor: str | None = None) -> ApprovalList:
        """Return a page of the calls that wait for `decide`, from the session that has waited longest on."""
        return list_approvals(self._live_sessions, pages.filter_tags(None, None, labels), limit, cursor)

    def decide(
        self,
        id: str,
        key: str,
        *,
        approve: bool,
        arguments: str | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """Approve or refuse the waiting call that has `key`. Return False if it no longer waits for a decision.

        The decision is durable on return, and needs no ownership. `arguments` is a JSON string to run in place of
        the model's. The model is told the `reason` for a refusal.
        """
        return decide(self._live_sessions, id, key, approve, arguments, by, reason)

    def import_sessions(self, sessions: Iterable[NewSession]) -> builtins.list[Imported]:
        """Store finished sessions, each whole or not at all. One that fails does not stop the others."""
        return bulk_import.import_sessions(self._live_sessions, sessions)

    @property
    def mirrors(self) -> Mirrors:
        """The record of the copies that plugins keep of this store's sessions."""
        return Mirrors(self._live_sessions.db)

    def search(
        self,
        query: str,
        *,
        prefix: bool = False,
        limit: int = 20,
        cursor: str | None = None,
        cwd: Path | None = None,
        parent: str | None = None,
        labels: Labels | None = None,
        status: Status | None = None,
        tags: Iterable[str] | None = None,
        roots: bool = False,
        progress: Progress | None = None,
    ) -> Hits:
        """Return a page of the events that hold every word and "quoted phrase" of `query`, recent ones first.

        Any text is a valid query. With `prefix`, a word also matches the start of a longer one. The filters are those
        of `list`. New events are indexed first.
        """
        hashes = pages.filter_tags(opening.path_text(cwd), parent, labels, tags)
        wanted = pages.checked_filter(hashes, status, roots=roots)
        db = self._live_sessions.settle(has_more_than_chunks)
        return search(db, query, wanted, limit, cursor, progress, prefix=prefix)

    def redact(self, secret: str, *, dry_run: bool = False, progress: Progress | None = None) -> Redacted:
        """Remove `secret` from everything stored. Each session that it changes gets a `session/redacted` event.

        Raises `RedactionIncomplete`, having done the rest, if it may still be stored. Its report says where.
        """
        from ..maintenance.redact.run import redact  # Few programs redact, and this is slow to import.

        self._live_sessions.settle()
        return redact(self._live_sessions, secret, dry_run=dry_run, progress=progress)

    def prune(
        self,
        *,
        ids: Iterable[str] | None = None,
        older_than: timedelta | None = None,
        labels: Labels | None = None,
        chunks: bool = False,
        unfinished: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Pruned:
        """Remove the sessions that match every filter, or with `chunks` only their streams' detail, and free the space.

        Live sessions are skipped. By age, so are those that are not idle, unless `unfinished`.
        """
        self._live_sessions.settle(borrows_a_blob)
        choice = Choice(ids, older_than, pages.filter_tags(None, None, labels), unfinished)
        return prune(self._live_sessions, choice, chunks_only=chunks, dry_run=dry_run, progress=progress)

    def erase(self, labels: Labels, *, wait: float = 30.0, dry_run: bool = False) -> Pruned:
        """Cancel the work of the sessions that have all of `labels`, and remove them, live ones included.

        Running turns have `wait` seconds to stop. If anything is left, the rest still goes, and this raises
        `ErasureIncomplete`.
        """
        return run(erasing(self._live_sessions, labels, wait, dry_run=dry_run))

    async def aerase(self, labels: Labels, *, wait: float = 30.0, dry_run: bool = False) -> Pruned:
        return await arun(erasing(self._live_sessions, labels, wait, dry_run=dry_run))

    def prune_events(self, id: str, seqs: Iterable[int], *, placeholder: str, expect_seq: int) -> None:
        """Put an empty event of type `placeholder` in place of each of `seqs`, which must be of your own types.

        Events that a fork can see stay. Raises `SessionBusy` if the session is open, and `SeqMismatch` if the log does
        not have `expect_seq` events. The space is used again, and `prune` also shrinks the files.
        """
        empty_events(self._live_sessions, id, frozenset(seqs), placeholder, expect_seq)

    def usage(
        self,
        *,
        by: str | Sequence[str] = "day",
        labels: Labels | None = None,
        since: date | None = None,
        until: date | None = None,
        tz: str | tzinfo | None = None,
        prices: bool | PriceTable = False,
        session: str | None = None,
        progress: Progress | None = None,
    ) -> UsageReport:
        """Report the tokens used, by `day`, `month`, `model`, `label` or `label:NAME`, or by a list of those.

        Days are those of `tz`, or else local, and both `since` and `until` are included. `prices` adds costs: true
        for the providers' list prices, or a table of dollars for a million tokens. Deleted sessions count too.
        With `session`, only that one and its sub-agents count.
        """
        question = Question(by, labels, Calendar(tz, since, until), prices, session)
        return token_usage(self._live_sessions.settle(has_more_than_chunks), question, progress)

    def set_billing_labels(self, names: Iterable[str]) -> None:
        """Name the labels that a session's usage keeps when the session is deleted. The list is stored.

        A label that is no longer named is also taken off the usage of the sessions that were deleted before.
        """
        set_billing_labels(self._live_sessions.settle(has_more_than_chunks), names)

    def disk_usage(self, *, limit: int = 10) -> DiskUsage:
        """Report what takes up the store's space, and the `limit` largest sessions."""
        return disk_usage(self._live_sessions.settle(), limit)

    @property
    def encrypted(self) -> bool:
        """Whether the store is encrypted at rest."""
        return is_encrypted(self._db)

    def change_encryption_key(self, new_key: str) -> None:
        """Make `new_key` the only key that opens this encrypted store. No session is rewritten.

        Processes that have the store open carry on.
        """
        change_key(self._live_sessions.db, checked_secret(new_key, "new_key"))

    @overload
    def on(self, name: Literal["session/event"], listener: Callable[[Session, Event[Any]], object]) -> Registration: ...
    @overload
    def on(
        self,
        name: Literal["session/created", "session/flush", "session/disposed"],
        listener: Callable[[Session], object],
    ) -> Registration: ...
    @overload
    def on(
        self, name: Literal["session/rewritten", "session/deleted"], listener: Callable[[str], object]
    ) -> Registration: ...
    @overload
    def on(self, name: Literal["store/redacted"], listener: Callable[[str, bool], object]) -> Registration: ...
    def on(self, name: str, listener: Callable[..., object]) -> Registration:
        """Listen to what this store does. `session/created` also announces a resume or a fork."""
        return self._live_sessions.store_listeners.add(name, listener)

    def close(self) -> None:
        """Close every live session, and then the store.

        From a listener or a signal handler it returns at once, and another thread does that.
        """
        self._live_sessions.close()

    async def aclose(self) -> None:
        await arun(self._live_sessions.closing(), interruptible=False)

    aread = twin(read)
    aread_many = twin(read_many)
    aincarnations = twin(incarnations)
    adelete = twin(delete)
    alist = twin(list)
    aset_title = twin(set_title)
    atag = twin(tag)
    apage = twin(page)
    asend = twin(send)
    ainbox = twin(inbox)
    awithdraw = twin(withdraw)
    asubmit = twin(submit)
    acancel = twin(cancel)
    aapprovals = twin(approvals)
    adecide = twin(decide)
    aimport_sessions = upkeep_twin(import_sessions)
    asearch = upkeep_twin(search)
    aredact = upkeep_twin(redact)
    aprune = upkeep_twin(prune)
    aprune_events = upkeep_twin(prune_events)
    ausage = upkeep_twin(usage)
    aset_billing_labels = upkeep_twin(set_billing_labels)
    achange_encryption_key = upkeep_twin(change_encryption_key)
    adisk_usage = upkeep_twin(disk_usage)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<SessionStore {self._db.name}>"


def live_sessions_of(store: SessionStore) -> LiveSessions:
    """Return what stands behind a store's public methods. This is for turnlog's own upper layers."""
    return store._live_sessions  # noqa: SLF001
