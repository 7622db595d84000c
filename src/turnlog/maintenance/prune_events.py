"""Emptying events that a program logged for itself and no longer needs, such as an adapter's old checkpoints."""

from ..log.admission import admit
from ..log.chunks import Item
from ..log.errors import InvalidInput, SeqMismatch, SessionBusy
from ..log.events import Event
from ..log.payloads import is_reserved
from ..sessions.ownership.live_sessions import LiveSessions
from ..storage import chunk_pruning, event_rewrites, logs, mirrors
from ..storage.encoding.segments import OpenSegment, Segment, rebuild
from ..storage.event_rewrites import Change
from ..storage.logs import LogRow
from ..storage.store_scans import own_segments
from .mirrors import left_behind, tell, warn_of
from .rewrite import rewrite


def empty_events(live_sessions: LiveSessions, id: str, seqs: frozenset[int], placeholder: str, expect_seq: int) -> None:
    """Put an empty event of type `placeholder` in place of each of `seqs`, unless a fork can see it."""
    if is_reserved(placeholder):
        raise InvalidInput(f"the placeholder must be an event type of your own, not {placeholder!r}.")
    empty, db = admit(placeholder, {}), live_sessions.db
    target = logs.find(db, id)
    (root,) = event_rewrites.roots_of(db, [target])

    def emptied(item: Item, start: int) -> Item:
        if not isinstance(item, Event) or item.seq not in seqs or item.seq < start:
            return item
        if is_reserved(item.type):
            raise InvalidInput(f"event {item.seq} of session {id!r} is a {item.type}. Only your own types are pruned.")
        return Event(empty.type, item.seq, item.time, empty.data)

    def plan(family: list[LogRow]) -> dict[int, Change]:
        changes = {}
        for row, start in chunk_pruning.unshared_from(family, {target.log}):
            if row.log != target.log:
                continue
            if row.count != expect_seq:
                raise SeqMismatch(f"session {id!r} has {row.count} events, not {expect_seq}, so nothing was pruned.")
            segments: list[Segment] = []
            for old, _ in own_segments(db, row, start):
                items = OpenSegment(old).items()
                if (new := [emptied(item, start) for item in items]) != items:
                    segments.append(rebuild(new))
            if segments:
                changes[row.log] = Change(max(segments[0].start, start), segments)
        event_rewrites.spread(family, changes)
        return changes

    outdated = mirrors.outdated(db)
    changed, blocked = rewrite(live_sessions, root, plan, dry_run=False)
    if blocked:
        raise SessionBusy(f"session {id!r} {blocked.get(id, 'is in use')}, so nothing was pruned. Try again.")
    tell(live_sessions.store_listeners.rewritten, [id] if changed else [])
    warn_of(left_behind(db, outdated))
