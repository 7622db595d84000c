"""Loading finished sessions, many to a transaction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec

from ..log.errors import InvalidInput, SessionExists, SessionNotFound, StorageError, TurnlogError
from ..log.header import SessionHeader, new_header
from ..storage import logs
from .keeper import Keeper
from .prefix import Prefix
from .seeding import NewLog, Seed

_BATCH_SESSIONS = 200
_BATCH_SIZE = 8 * 1024 * 1024


@dataclass(frozen=True)
class NewSession:
    """A session to import, as it is: with its own times, and with any open turn left for `resume` to repair.

    With `shared`, its inherited events are those of its parent in this store, which it points at, and
    `events` starts after them.
    """

    header: SessionHeader
    events: Seed
    shared: bool = False


class Imported(msgspec.Struct, frozen=True):
    """`events` is the length of the new log. A session that `exists` or `failed` changed nothing."""

    id: str
    status: Literal["created", "exists", "failed"]
    events: int = 0
    error: str | None = None


def import_sessions(keeper: Keeper, sessions: Iterable[NewSession]) -> list[Imported]:
    outcomes: list[Imported] = []
    batch: dict[str, tuple[int, NewLog]] = {}
    try:
        for session in sessions:
            id = session.header.id
            size = sum(new.size for _, new in batch.values())
            needs_batch = id in batch or (session.shared and session.header.parent_session in batch)
            if needs_batch or len(batch) >= _BATCH_SESSIONS or size >= _BATCH_SIZE:
                _save(keeper, batch, outcomes)
            try:
                new = _prepare(keeper, session)
            except SessionExists:
                outcomes.append(Imported(id, "exists"))
            except TurnlogError as error:
                if isinstance(error, StorageError):
                    raise
                outcomes.append(Imported(id, "failed", error=str(error)))
            else:
                batch[id] = len(outcomes), new
                outcomes.append(Imported(id, "created", new.writer.count))
        _save(keeper, batch, outcomes)
    finally:
        for _, new in batch.values():
            new.discard()
    return outcomes


def _prepare(keeper: Keeper, session: NewSession) -> NewLog:
    given = session.header
    header = new_header(
        given.id,
        created_at=given.created_at,
        cwd=given.cwd,
        parent=given.parent_session,
        labels=given.labels,
        inherited_event_count=given.inherited_event_count,
    )
    if keeper.db.query("SELECT 1 FROM logs WHERE name = ?", (logs.name_of(header.id),)):
        raise logs.exists(header.id)
    parent = None
    if session.shared:
        stored = keeper.stored(header.parent_session or "")
        if stored.row.count < header.inherited_event_count:
            raise InvalidInput(f"session {header.id!r} inherits more events than {stored.header.id!r} has.")
        parent = Prefix(stored, header.inherited_event_count)
    new = NewLog.begin(keeper.db, header, keeper.open_writer, parent)
    try:
        new.feed(session.events)
        new.finish(release=True, touched=max(header.created_at, new.last_time))
    except BaseException:
        new.discard()
        raise
    finally:
        keeper.registry._detach(new.writer.cells)
    return new


def _save(keeper: Keeper, batch: dict[str, tuple[int, NewLog]], outcomes: list[Imported]) -> None:
    refused = []
    if batch:
        with keeper.db.writing() as tx:
            for id, (position, new) in batch.items():
                try:
                    new.save(tx)
                except (SessionExists, SessionNotFound) as error:
                    exists = isinstance(error, SessionExists)
                    outcomes[position] = Imported(id, "exists") if exists else Imported(id, "failed", error=str(error))
                    refused.append(new)
    batch.clear()
    for new in refused:
        new.discard()
