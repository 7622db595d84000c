"""Indexes one thread's checkpoints, from the end of the log and only as far back as a question needs.

LangGraph's ids grow with time, and each checkpoint records the highest id so far. A search for an id therefore
stops at the first checkpoint whose highest is lower.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from langgraph.checkpoint.base import WRITES_IDX_MAP, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from ...log.events import Event
from ...log.values import to_json
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..appender import MESSAGE_TYPES
from ..request_header import HEADER
from .items import FIELD, Item
from .references import IN_HISTORY
from .steps import STEP_TYPES, Steps
from .value_cache import ValueCache

CHECKPOINT, WRITES, REMOVED = "langgraph/checkpoint", "langgraph/writes", "langgraph/removed"
STATUS, PRUNED = "langgraph/status", "langgraph/pruned"
_RECORDS = (CHECKPOINT, WRITES, REMOVED)
_FIRST_SCAN = 8
_SPARE_BYTES = 8 * 1024 * 1024
_WARM_AFTER = 8
"""After this many uses, a thread has loaded all that a step needs."""


class Record(NamedTuple):
    """A checkpoint, with `values`, `rest` and `metadata` still encoded."""

    seq: int
    ns: str
    id: str
    parent: str | None
    values: Any
    rest: Any
    metadata: Any
    highest: str
    """The highest id of any checkpoint stored so far, this one included."""
    behind: bool
    """Whether it was stored after a newer one, and so never was the latest."""
    first: int
    """The lowest seq that a write to this checkpoint can have. It is `seq`, unless writes came first."""
    private: bool
    """Whether it is of a subgraph whose conversation is its own, and not its parent's carried on."""


class Write(NamedTuple):
    """One value that a task wrote to a channel, still encoded. `order` is LangGraph's sort key for it."""

    order: tuple[str, str, int]
    task: str
    channel: str
    value: Any
    seq: int


class Thread:
    """The fold that `Conversations` caches for a thread. Call `attach` before anything else, in every block."""

    types: ClassVar[Collection[str]] = (*_RECORDS, *IN_HISTORY, *STEP_TYPES, HEADER, "history/rewind")
    lazy: ClassVar[bool] = True

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Drop everything that was loaded. It is read from the log again when it is needed."""
        self.cache = ValueCache()
        self.history_items: list[Item] | None = None
        """The messages in the session's history, if they are known."""
        self.header: Mapping[str, Any] | None = None
        """The data of the latest `request/header`, if it is known."""
        self.loaded_checkpoint = -1
        """The seq of a checkpoint whose values are all in the value cache."""
        self.applied = 0
        """The seq of the next event to apply."""
        self._indexed_from: int | None = None
        """The lowest seq that has been indexed, or None until `attach` is called."""
        self._highest_below: str | None = None
        """No checkpoint that is still to be indexed has a higher id than this."""
        self._records: dict[tuple[str, str], Record] = {}
        self._by_ns: dict[str, list[Record]] = {}
        self._writes: dict[tuple[str, str], list[Event[Any]]] = {}
        self._ordered: dict[tuple[str, str], list[Write]] = {}
        self._removed: set[int] = set()
        self._highest = ""
        self._steps: Steps | None = None
        self._indexed_bytes = self._needed_bytes = self._uses = 0

    @property
    def size(self) -> int:
        return self._indexed_bytes + self.cache.size

    @property
    def is_first_use(self) -> bool:
        return self._uses == 1

    def attach(self, source: Session | SessionView, serde: SerializerProtocol) -> Self:
        """Set the session or view to read from, and the serializer, for the current block."""
        # Start again once most of what is held may be dead. Doubling keeps the rereading linear.
        if self._uses <= _WARM_AFTER:
            self._needed_bytes = self.size
        elif self.size > 2 * self._needed_bytes + _SPARE_BYTES:
            self.forget()
        self._uses += 1
        if self._indexed_from is None:
            self._indexed_from = self.applied = source.seq
        self.cache.source, self.cache.serde = source, serde
        self.cache.prepare()
        return self

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        if self._indexed_from is None or event.seq < self.applied:
            return
        self.applied = event.seq + 1
        if self._steps is not None:
            self._steps.apply(event)
        if event.type in STEP_TYPES:
            return
        if event.type == HEADER:
            self.header = event.data
        elif event.type in _RECORDS:
            if record := self._index(event):
                self._by_ns.setdefault(record.ns, []).append(record)
        elif self.history_items is not None and event.type in MESSAGE_TYPES and FIELD in event.data:
            self.history_items.append(self.cache.add_item(event, blob))
        else:
            self.history_items = None

    def record(self, session: Session, kind: str, data: dict[str, Any]) -> None:
        """Append and index one of the saver's own events. The caller has cached every event before it.

        `data` itself is kept, and must not change. It shares its references with other records, where the event's
        frozen copy would give the garbage collector several times as many objects to walk.
        """
        event = session.append(kind, data)
        self.apply(Event(kind, event.seq, event.time, data), session.blob)

    def steps(self, session: Session) -> Steps:
        """Return the latest turn and step, which are read from the log at their first use."""
        if self._steps is None:
            self._steps = Steps.read(session)
        return self._steps

    def is_at_an_interrupt(self) -> bool:
        """Return whether a task of the latest checkpoint has called `interrupt` and has not finished since."""
        latest = self.latest("")
        writes = self.writes(latest) if latest else []
        finished = {write.task for write in writes if write.channel not in WRITES_IDX_MAP}
        return any(write.channel == "__interrupt__" and write.task not in finished for write in writes)

    def highest(self) -> str:
        """Return the highest id of any checkpoint, or an empty string if there is none."""
        while not self._records and self._scan():
            pass
        return self._highest

    def latest(self, ns: str, *, since: str = "") -> Record | None:
        """Return the latest checkpoint in namespace `ns`. The search goes no further back than the id `since`."""
        while True:
            records = self._by_ns.get(ns, [])
            record = next((r for r in reversed(records) if not r.behind and self.is_kept(r)), None)
            if record is not None or not self._scan(since):
                return record or max(filter(self.is_kept, records), key=lambda r: r.id, default=None)

    def find(self, ns: str, id: str, *, removed: bool = False) -> Record | None:
        """Return the checkpoint with this id, or None. With `removed`, a hidden one is found too."""
        while (ns, id) not in self._records and self._scan(id):
            pass
        record = self._records.get((ns, id))
        return record if record is not None and (removed or self.is_kept(record)) else None

    def newest_first(self, ns: str | None) -> Iterator[Record]:
        """Yield the checkpoints of namespace `ns`, or of all if it is None, by descending id."""
        done: set[int] = set()
        while True:
            more, below = self._scan(), self._highest_below
            records = self._records.values() if ns is None else self._by_ns.get(ns, [])
            ready = [r for r in records if r.seq not in done and (not more or (below is not None and r.id > below))]
            done.update(record.seq for record in ready)
            yield from sorted(filter(self.is_kept, ready), key=lambda record: record.id, reverse=True)
            if not more:
                return

    def writes(self, record: Record) -> list[Write]:
        """Return a checkpoint's writes, in the order that LangGraph applies them."""
        while (self._indexed_from or 0) > record.first:
            self._scan()
        key = record.ns, record.id
        if key not in self._ordered:
            self._ordered[key] = _in_order(self._writes.get(key, []))
        return self._ordered[key]

    def first_write(self, ns: str, id: str) -> int | None:
        """Return the lowest seq of the writes that a checkpoint would have if it were stored now."""
        if record := self.find(ns, id, removed=True):
            return min([write.seq for write in self.writes(record)], default=None)
        return min([event.seq for event in self._writes.get((ns, id), ())], default=None)

    def is_kept(self, record: Record) -> bool:
        """Return whether a checkpoint has been neither hidden nor stored again since."""
        return record.seq not in self._removed and self._records[record.ns, record.id] is record

    def _index(self, event: Event[Any]) -> Record | None:
        """Index one of the saver's own events, and return its record if it is a checkpoint."""
        data = event.data
        self._indexed_bytes += len(to_json(data))
        if event.type == REMOVED:
            self._removed.update(data["seqs"])
        elif event.type == WRITES:
            self._writes.setdefault((data["ns"], data["id"]), []).append(event)
            self._ordered.pop((data["ns"], data["id"]), None)
        else:
            record = Record(
                seq=event.seq,
                ns=data["ns"],
                id=data["id"],
                parent=data["parent"],
                values=data["values"],
                rest=data["rest"],
                metadata=data["metadata"],
                highest=data.get("highest", data["id"]),
                behind=data.get("behind", False),
                first=data.get("first", event.seq),
                private=data.get("private", False),
            )
            self._highest = max(self._highest, record.highest)
            known = self._records.get((record.ns, record.id))
            if known is None or known.seq < record.seq:
                self._records[record.ns, record.id] = record
            return record
        return None

    def _scan(self, id: str = "") -> bool:
        """Index earlier events, doubling the range that is indexed.

        Return False if there are none, or none that can have an id as high as `id`.
        """
        stop = self._indexed_from
        if not stop or (self._highest_below is not None and self._highest_below < id):
            return False
        start = max(stop - max(self.applied - stop, _FIRST_SCAN), 0)
        events = list(self.cache.source.events.select(*_RECORDS, start=start, stop=stop, frozen=False))
        older: dict[str, list[Record]] = {}
        for record in filter(None, map(self._index, events)):
            if not older:
                self._highest_below = record.highest
            older.setdefault(record.ns, []).append(record)
        for ns, records in older.items():
            self._by_ns[ns] = records + self._by_ns.get(ns, [])
        self._indexed_from = start
        return True


def _in_order(events: list[Event[Any]]) -> list[Write]:
    """Return the writes in `events`, sorted. For each task and index the first stays, unless one replaces it."""
    slots: dict[tuple[str, int], Write] = {}
    for event in sorted(events, key=lambda event: event.seq):
        data = event.data
        task = data["task"]
        for index, channel, value in data["writes"]:
            if data.get("replace") or (task, index) not in slots:
                slots[task, index] = Write(writes_sort_key(data["path"], task, index), task, channel, value, event.seq)
    return sorted(slots.values(), key=lambda write: write.order)
