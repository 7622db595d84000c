"""Copying what is readable of a damaged session into a new one. The damaged one is not touched."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ...log.admission import Draft, admit
from ...log.attachments import is_hash, map_attachments
from ...log.chunks import expand
from ...log.errors import CorruptLog, InvalidEvent, InvalidInput
from ...log.event_types import CHUNK, SessionTitle
from ...log.events import EVERYTHING, Event
from ...log.header import MAX_ID_LENGTH, SessionHeader, checked_labels
from ...log.spending import SALVAGE_SUFFIX, with_usage_key
from ...log.values import FrozenDict
from ...sessions.ownership.bulk_import import Loader
from ...sessions.ownership.live_sessions import LiveSessions
from ...sessions.ownership.titles import append_if_free
from ...sessions.write.new_log import Checked
from ...storage import blobs, logs, session_tags, sub_agents
from ...storage.damaged_reads import stretches
from ...storage.segment_table import query_in
from ...storage.standing import standing_of
from ...storage.store_scans import Progress, id_of
from ...storage.stored_log import StoredLog
from .lost_header import not_its_label, rebuilt_header
from .placeholders import GapFiller


class Salvaged(msgspec.Struct, frozen=True, rename="camel"):
    """What `salvage` made: a new session `id` with that many `events`.

    `lost` has the first and last seq of each range that is now `turnlog/lost` events. `sub_agents` has the same
    for each sub-agent, at every depth.
    """

    id: str
    events: int
    lost: tuple[tuple[int, int], ...]
    lost_blobs: tuple[str, ...]
    lost_header: bool
    sub_agents: tuple["Salvaged", ...] = ()


def salvage(
    live_sessions: LiveSessions,
    id: str,
    *,
    new_id: str | None,
    labels: Mapping[str, str] | None,
    progress: Progress | None,
) -> Salvaged:
    """Do the work of `turnlog.operations.salvage`."""
    db, given = live_sessions.db, None if labels is None else checked_labels(labels)
    try:
        stored, lost_header = live_sessions.stored(id), False
    except CorruptLog:
        row = logs.find(db, id)
        stored, lost_header = StoredLog(db, row, rebuilt_header(db, row, id, given)), True
    for name, value in (given or {}).items():
        if stored.header.labels.get(name) != value:
            raise not_its_label(id, name, value)
    new_id = id[: MAX_ID_LENGTH - len(SALVAGE_SUFFIX)] + SALVAGE_SUFFIX if new_id is None else new_id
    salvaged = _copy(live_sessions, stored, replace(stored.header, id=new_id), progress)
    # Sub-agents are deleted with the damaged session, so the new one needs its own.
    with stored.db.reading() as tx:
        rows = sub_agents.descendants(query_in(tx), stored.row)
    new_ids = {id_of(row): logs.tag_of("salvaged", new_id, id_of(row)).hex()[:24] for row in rows} | {id: new_id}
    children = []
    for row in rows:
        child = StoredLog(stored.db, row)
        assert child.header.parent_session is not None
        header = replace(child.header, id=new_ids[child.header.id], parent_session=new_ids[child.header.parent_session])
        children.append(_copy(live_sessions, child, header, None))
    return replace(salvaged, lost_header=lost_header, sub_agents=tuple(children))


def _copy(live_sessions: LiveSessions, stored: StoredLog, header: SessionHeader, progress: Progress | None) -> Salvaged:
    """Store what is readable of one session under `header`, with its tags and any title that waits for its owner."""
    rescue = _Rescue(stored, header.id, progress)
    with Loader(live_sessions) as loader:
        loader.add(header, lambda new: new.feed_checked(rescue.events()))
    (imported,) = loader.outcomes
    if imported.status == "exists":
        raise logs.exists(header.id)
    if imported.status == "failed":
        raise InvalidInput(f"session {stored.header.id!r} was not salvaged: {imported.error}")
    _, standing = standing_of(stored.db, stored.row)
    if standing.tags:
        with stored.db.writing() as tx:
            session_tags.save(tx, logs.lock_named(stored.db, tx, header.id), (), standing.tags)
    if standing.title is not None:
        append_if_free(live_sessions, live_sessions.stored(header.id), admit(SessionTitle(standing.title)))
    return Salvaged(header.id, imported.events, tuple(rescue.lost), tuple(rescue.lost_blobs), lost_header=False)


class _Rescue:
    """One pass over a damaged session, which notes what was lost as it goes."""

    def __init__(self, stored: StoredLog, new_id: str, progress: Progress | None) -> None:
        self._stored, self._new_id, self._progress = stored, new_id, progress
        self._filler = GapFiller(stored.header.created_at)
        self._sound_blobs: set[str] = set()
        self.lost: list[tuple[int, int]] = []
        self.lost_blobs: list[str] = []

    def events(self) -> Iterator[Checked]:
        """Yield an event for every seq: the original if it survives and is still valid, and otherwise a placeholder."""
        for event in self._survivors():
            if event.seq > self._filler.count:
                yield from self._fill(event.seq)
            if event.type == CHUNK:  # It was admitted once, and depends on no other event.
                self._filler.passed(event)
                yield Draft(CHUNK, event.data, 0, {}), event.time, None
                continue
            data = with_usage_key(event, self._stored.header.id, self._new_id).data
            data = map_attachments(event.type, data, self._attachment)
            with suppress(InvalidEvent):
                yield self._filler.admit(Event(event.type, event.seq, event.time, data))
        yield from self._fill(self._stored.row.count)

    def _survivors(self) -> Iterator[Event[Any]]:
        """Yield the events that can still be read, inherited ones included, in order."""
        stored, lineage = self._stored, []
        with suppress(CorruptLog):  # An ancestor has gone, and with it the events before its fork.
            for extent in stored.lineage(stored.row.count):
                lineage.append(extent)  # noqa: PERF402 - it keeps what came before the error
        for row, shared in reversed(lineage):
            for stretch in stretches(stored.db, row.log, row.base_count, shared):
                yield from expand(stretch.items, stretch.start, stretch.stop, EVERYTHING)
                if self._progress is not None:
                    self._progress(stretch.stop, stored.row.count)

    def _fill(self, stop: int) -> Iterator[Checked]:
        """Note the seqs up to `stop` as lost, and return their placeholders."""
        start = self._filler.count
        if start < stop:
            if self.lost and self.lost[-1][1] == start - 1:  # This continues the last lost range.
                start = self.lost.pop()[0]
            self.lost.append((start, stop - 1))
        return ((Draft(lost.type, lost.data, 0, {}), lost.time, None) for lost in self._filler.fill(stop))

    def _attachment(self, block: Any) -> Any:
        """Return an image or file block as it is, or a line of text in its place if its blob is lost.

        A sound blob is in this store already, so its hash is enough.
        """
        digest = block.get("blob")
        if not is_hash(digest) or digest in self._sound_blobs:
            return block
        if digest not in self.lost_blobs:
            with suppress(CorruptLog):
                if blobs.load(self._stored.db, digest) is not None:
                    self._sound_blobs.add(digest)
                    return block
                if "size" not in block:  # Its bytes were never supplied.
                    return block
            self.lost_blobs.append(digest)
        return FrozenDict(type="text", text=f"[This {block['type']} was lost.]")
