"""Working out the changes that take a secret out of one family: a log and all its forks. Nothing is written here.

A first pass finds where each log is first affected, and what must be cut from its streams. A second pass rewrites
from there on. It takes two, because a stream can run across segments and across a fork.

An event can show that a name or a value in an earlier one is bookkeeping, which must stay (see `bookkeeping.py`).
The first pass is then made again.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...log.chunks import Item, Run, partial_texts
from ...log.errors import CorruptLog, SessionNotFound
from ...log.event_types import CHUNK
from ...log.events import Event, Selection, now_ms
from ...log.spending import with_usage_key
from ...log.values import FrozenDict, FrozenList
from ...sessions.read.prefix import Prefix
from ...storage import blobs, event_rewrites, inbox, logs, session_tags, submissions
from ...storage.database import Database
from ...storage.encoding.segments import OpenSegment, Segment, rebuild
from ...storage.event_rewrites import Change
from ...storage.logs import LogRow
from ...storage.store_scans import id_of, own_segments
from ...storage.stored_log import StoredLog
from .bookkeeping import Layout, Walk
from .scrubber import Edit, Scrubber, edits_across
from .secret import Secret, cut
from .signatures import SIGNED_OVER, without_signatures

_STREAM_ENDS = frozenset(["assistant/message", "step/start", "step/retry", "step/end", "turn/start", "turn/end"])
_CHUNKS = Selection(frozenset([CHUNK]))
_DAMAGED = "is damaged, so salvage it and remove it"
_IN_BOOKKEEPING = (
    "has the secret in an id, a name or a tag that its framework or provider needs, so remove it if that is no accident"
)


class _Piece(NamedTuple):
    """Consecutive chunks of one block, and the log that stores them."""

    log: int
    seq: int
    block: int
    kind: str
    deltas: list[str]


class FamilyPlan:
    """The plan for one family, given with parents before forks. `changes()` also fills in `unreached`."""

    def __init__(self, db: Database, secret: Secret, family: list[LogRow]) -> None:
        self.unreached: dict[str, str] = {}
        self._db, self._secret, self._family = db, secret, family
        self._rows = {row.log: row for row in family}
        self._kept_names = {id for row in family if row.name is not None and secret.spans(id := id_of(row))}
        self._referred: dict[tuple[int, int], Layout] = {}
        """The layouts that later events gave to values, by log and seq."""
        self._scrubbers = {
            row.log: Scrubber(Walk(secret, self._kept_names, partial(self._refer, row)), partial(self._swap_blob, row))
            for row in family
        }
        self._left: set[tuple[int, int]] = set()
        """The log and seq of each event whose bookkeeping has the secret. A header or inbox entry has seq -1."""
        self._changes: dict[int, Change] = {}
        self._edits: dict[int, dict[int, set[Edit]]] = defaultdict(lambda: defaultdict(set))
        """The edits to make to chunks' text, by log and seq."""
        self._inherited: dict[int, list[tuple[int, Event[Any]]]] = {}
        """For each fork, the chunks of the stream that was open where it began, with their logs."""
        self._blobs: dict[str, tuple[str, bytes] | None] = {}
        self._unsigned_from: dict[int, int] = {}
        """For each log, the seq from which providers' signatures are invalid, since what they sign has changed."""

    def changes(self) -> dict[int, Change]:
        """Return the change to make to each affected log, by the log's number."""
        while self._find() and self._changes:
            self._changes.clear()
            self._edits.clear()
            self._left.clear()
        event_rewrites.spread(self._family, self._changes)
        for row in self._family:
            if row.log in self._changes:
                self._rewrite(row, self._changes[row.log])
        self._report_left()
        return self._changes

    def _find(self) -> bool:
        """Make the first pass, and return whether it found more bookkeeping."""
        known = len(self._kept_names), self._referred.copy()
        for row in self._family:
            self._find_in_events(row)
            self._find_in_inbox(row)
            self._find_in_tags(row)
            self._find_in_submissions(row)
            with self._tolerating_damage(row):
                self._find_in_header(row)
            if self._scrubbers[row.log].left_any():
                self._left.add((row.log, -1))
        return (len(self._kept_names), self._referred) != known

    def _refer(self, row: LogRow, seq: int, layout: Layout) -> None:
        """Note the layout of the value at `seq`, under whichever log stores that event."""
        while seq < row.base_count and row.base in self._rows:
            row = self._rows[row.base]
        self._referred[row.log, seq] = layout

    def _report_left(self) -> None:
        """Report each session that has or inherits an event whose bookkeeping still holds the secret."""
        first = dict(sorted(self._left, reverse=True))
        for row in self._family:
            if (inherited := first.get(row.base or 0, row.base_count)) < row.base_count:
                first[row.log] = inherited
            if row.log in first and row.name is not None:
                self.unreached.setdefault(id_of(row), _IN_BOOKKEEPING)

    def _find_in_events(self, row: LogRow) -> None:
        """Note which of a log's own events change, including chunks that hold only a part of the secret."""
        stream = []
        with self._tolerating_damage(row):
            self._inherited[row.log] = self._open_stream(row)
            stream = [_piece(log, chunk) for log, chunk in self._inherited[row.log]]
        for _, items in self._segments(row, 0):
            for item in items:
                if self._scrubbed(row, item) is not item:
                    self._change(row.log, item.seq)
                if isinstance(item, Run) or item.type == CHUNK:
                    stream.append(_piece(row.log, item))
                elif stream and item.type in _STREAM_ENDS:
                    self._find_in_stream(stream)
                    stream = []
        self._find_in_stream(stream)

    def _find_in_stream(self, stream: list[_Piece]) -> None:
        """Note the edits to one stream's chunks.

        Blocks can interleave, and a reader joins the blocks of one kind, so the text is searched both by block and
        by kind.
        """
        orders: dict[object, list[_Piece]] = defaultdict(list)
        for piece in stream:
            orders[piece.block].append(piece)
            orders[piece.kind].append(piece)
        for pieces in orders.values():
            if edits := edits_across(self._secret, [delta for piece in pieces for delta in piece.deltas]):
                places = [(piece.log, piece.seq + n) for piece in pieces for n in range(len(piece.deltas))]
                for position, found in edits.items():
                    log, seq = places[position]
                    self._edits[log][seq].update(found)
                    self._change(log, seq)

    def _find_in_inbox(self, row: LogRow) -> None:
        if not row.mail:
            return
        with self._db.reading() as tx:
            inbox_entries = inbox.waiting(tx, row.log, 0)
            if inbox.count_waiting(tx, row.log) > len(inbox_entries):
                self.unreached[id_of(row)] = _DAMAGED
        for number, body in inbox_entries:
            if isinstance(body, inbox.SentEvent):
                event_type, data = self._scrubbers[row.log].event(body.event_type, body.data)
                # The key's hash is stored apart, so a repeat is still refused.
                key = None if body.key is None or self._secret.spans(body.key) else body.key
                if (event_type, key) != (body.event_type, body.key) or data is not body.data:
                    sent = replace(body, event_type=event_type, data=data, key=key)
                    self._change(row.log, row.count).inbox_entries.append(inbox.InboxEntry(number, sent))

    def _find_in_submissions(self, row: LogRow) -> None:
        if not row.mail:
            return
        with self._db.reading() as tx:
            stored = submissions.bodies(tx, row.log) if submissions.may_have_any(self._db, tx, row) else []
        for number, packed in stored:
            with self._tolerating_damage(row):
                body = submissions.unpack_body(packed)
                if (scrubbed := self._scrubbers[row.log].submission(body)) != body:
                    self._change(row.log, row.count).submissions[number] = scrubbed

    def _find_in_tags(self, row: LogRow) -> None:
        if not row.mail:
            return
        with self._db.reading() as tx:
            tags = session_tags.load(self._db, tx, row.log)
        if any(map(self._secret.spans, tags)):
            self._change(row.log, row.count).tags = {tag for tag in tags if not self._secret.spans(tag)}

    def _find_in_header(self, row: LogRow) -> None:
        header = logs.unpack_header(row.header)
        if (scrubbed := self._scrubbers[row.log].header(header, named=row.name is not None)) != header:
            self._change(row.log, 0).header = scrubbed
        if row.name is not None and self._secret.spans(header.id):
            self.unreached[header.id] = "has the secret in its id, so fork it under another and remove it"

    def _rewrite(self, row: LogRow, change: Change) -> None:
        """Make the second pass over one log: add its new segments, and a `session/redacted` event, to `change`."""
        above = self._unsigned_from.get(row.base or 0, row.base_count)
        if above < row.base_count:
            self._unsigned_from[row.log] = above
        last_time = None
        for segment, items in self._segments(row, min(change.first, row.count - 1), whole=True):
            new = [self._rewritten(row, item) for item in items]
            if change.header is not None:  # A deleted log's id may have changed.
                ids = logs.unpack_header(row.header).id, change.header.id
                new = [item if isinstance(item, Run) else with_usage_key(item, *ids) for item in new]
            if new != items:
                change.segments.append(rebuild(new))
            if segment.stop == row.count:
                last_time = items[-1].times[-1] if isinstance(items[-1], Run) else items[-1].time
        if row.name is not None:
            # Repair takes its time from the last event, and the outage must stay out of the statistics.
            time = last_time if row.state == logs.UNFINISHED and last_time is not None else now_ms()
            change.appended = rebuild([Event("session/redacted", row.count, time, FrozenDict(at=now_ms()))])

    def _rewritten(self, row: LogRow, old: Item) -> Any:
        """Return an event or a run of chunks without the secret, and without any signature that is now invalid."""
        edits = self._edits[row.log]
        if isinstance(old, Run):
            deltas = [cut(d, edits[seq]) if seq in edits else d for seq, d in enumerate(old.deltas, old.seq)]
            return replace(self._scrubbed(row, old), deltas=deltas)
        event = self._edited(row.log, old) if old.type == CHUNK else old
        if old.type == "assistant/message" and old.data.get("interrupted"):
            event = self._without_fragment(row, old)
        event = self._scrubbed(row, event)
        if event is not old and old.type in SIGNED_OVER:
            self._unsigned_from.setdefault(row.log, old.seq)
        if row.log not in self._unsigned_from:
            return event
        event = without_signatures(event)
        if (row.log, old.seq) in self._left:  # It may have been in a signature that has now gone.
            self._left.remove((row.log, old.seq))
            self._scrubbed(row, event)
        return event

    def _without_fragment(self, row: LogRow, reply: Event[Any]) -> Event[Any]:
        """Return an interrupted reply without the first part of the secret.

        A fork that was made in the middle of the secret ended the open stream with a reply that holds only that
        part, which no search for the whole secret would find.
        """
        chunks = self._inherited.get(row.log, [])
        before = partial_texts(chunk for _, chunk in chunks)
        after = partial_texts(self._edited(log, chunk) for log, chunk in chunks)
        if before == after or before != [block.get("text") for block in reply.data["content"]]:
            return reply
        content = FrozenList(FrozenDict(type="text", text=text) for text in after)
        return replace(reply, data=reply.data | {"content": content})

    def _edited(self, log: int, chunk: Event[Any]) -> Event[Any]:
        """Return a chunk with the edits that the first pass noted for it."""
        edits = self._edits[log].get(chunk.seq)
        return replace(chunk, data=chunk.data | {"delta": cut(chunk.data["delta"], edits)}) if edits else chunk

    def _scrubbed(self, row: LogRow, item: Item) -> Any:
        """Return an item without the secret, or the same object if it has none. A run's text is left as it is."""
        if isinstance(item, Run):
            return self._scrubbers[row.log].run(item)
        scrubber = self._scrubbers[row.log]
        event_type, data = scrubber.event(item.type, item.data, self._referred.get((row.log, item.seq)))
        if scrubber.left_any():
            self._left.add((row.log, item.seq))
        return item if data is item.data and event_type == item.type else Event(event_type, item.seq, item.time, data)

    def _open_stream(self, row: LogRow) -> list[tuple[int, Event[Any]]]:
        """Return the chunks of the stream that was open where a fork began, each with the log that stores it."""
        if row.base is None:
            return []
        inherited = Prefix(StoredLog(self._db, row), row.base_count)
        start = inherited.open_state().stream_start
        if start is None:
            return []
        lineage = [ancestor for ancestor, _ in inherited.stored.lineage(row.base_count)]
        chunks = inherited.read(start, row.base_count, _CHUNKS)
        return [(next(a.log for a in lineage if a.base_count <= chunk.seq), chunk) for chunk in chunks]

    def _segments(self, row: LogRow, start: int, *, whole: bool = False) -> Iterator[tuple[Segment, Any]]:
        """Yield a log's own readable segments from `start`, with their items. `whole` keeps those before `start`."""
        for segment, first in own_segments(self._db, row, start):
            items: Iterable[Item] = ()
            with self._tolerating_damage(row):
                items = OpenSegment(segment).items(0 if whole else first)
            if items:
                yield segment, items

    def _swap_blob(self, row: LogRow, digest: str) -> str:
        """Plan a masked copy of a blob that holds the secret, and return its hash. Other blobs keep theirs."""
        with self._tolerating_damage(row):
            if digest not in self._blobs:
                body = blobs.load(self._db, digest)
                masked = body and self._secret.masked(body)
                self._blobs[digest] = (hashlib.sha256(masked).hexdigest(), masked) if masked else None
        if (swap := self._blobs.get(digest)) is None:
            return digest
        self._change(row.log, row.count).blobs[digest] = swap
        return swap[0]

    def _change(self, log: int, seq: int) -> Change:
        """Return a log's change, extended so that it starts no later than `seq`."""
        change = self._changes.setdefault(log, Change(seq))
        change.first = min(change.first, seq)
        return change

    @contextmanager
    def _tolerating_damage(self, row: LogRow) -> Iterator[None]:
        """Report damage that the block meets, and go on, so that the rest of the family is still redacted."""
        try:
            yield
        except CorruptLog:
            self.unreached[id_of(row)] = _DAMAGED
        except SessionNotFound:
            pass


def _piece(log: int, item: Item) -> _Piece:
    if isinstance(item, Run):
        return _Piece(log, item.seq, item.key.position, item.key.kind, item.deltas)
    return _Piece(log, item.seq, item.data["index"], item.data["kind"], [item.data["delta"]])
