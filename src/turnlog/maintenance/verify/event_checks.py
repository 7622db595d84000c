"""Checking a log's own events, and comparing everything that is stored about them with a fresh fold.

A fork's fold starts from what is stored for its ancestors. They are checked first, so the result is as good as a
fold from seq 0, and a shared prefix is read only once.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...log.attachments import is_hash, map_attachments
from ...log.checkpoint_keys import projection_key
from ...log.chunks import expand
from ...log.errors import CorruptLog, InvalidEvent
from ...log.event_types import EDIT_TYPES, HISTORY_TYPES
from ...log.events import Event, Selection
from ...log.header import FORMAT_VERSION
from ...log.history import History
from ...log.messages import Message
from ...log.open_state import OPEN_STATE_EVENTS, OpenState
from ...projections.cells import Cells
from ...projections.fold import Routes
from ...projections.registered import MISSING, RegisteredProjection
from ...sessions.read.prefix import Prefix
from ...storage import blobs, checkpoints, logs, marks
from ...storage.damaged_reads import is_sound, stretches
from ...storage.encoding.codec import unpack
from ...storage.integrity import LogSnapshot
from ...storage.stored_log import StoredLog
from .findings import Check, Finding

_ALWAYS = Selection.union([OPEN_STATE_EVENTS, Selection(HISTORY_TYPES, first_chunks=True)])
_ABSENT = "is not in the store"


@dataclass
class Common:
    """What the checks of all the logs in one run of `verify` share."""

    projections: Mapping[str, RegisteredProjection[Any]]
    unchecked: set[str] = field(default_factory=set)
    blob_faults: dict[str, str | None] = field(default_factory=dict)
    latest_history: dict[tuple[int | None, int], list[Message]] = field(default_factory=dict)
    """The history replayed last, by log and length. It spares each fork of a chain from reading its ancestors."""


class EventCheck:
    """The check of one log. It plans what to compare at which length, and then reads the events once."""

    def __init__(self, stored: StoredLog, rows: LogSnapshot, common: Common) -> None:
        self._stored, self._rows, self._common, self._projections = stored, rows, common, common.projections
        self._findings: list[Finding] = []
        self._due: dict[int, list[Callable[[], None]]] = defaultdict(list)
        """What to compare with the fold, by the count of events that it covers."""
        self._indexes: dict[int, list[int]] = {}
        self._edited = False

    def run(self, progress: Callable[[int], object], *, sound_base: bool) -> list[Finding]:
        """Return the findings. Nothing is folded past damage, whether in this log or in what it inherits."""
        row, folding = self._rows.row, sound_base
        self._plan()
        selection = Selection.union([_ALWAYS, *(projection.selection for projection in self._projections.values())])
        if folding:
            self._start()
        stops = sorted(self._due, reverse=True)
        for stretch in stretches(self._stored.db, row.log, row.base_count, row.count):
            if stretch.damage is not None:
                self._findings.append(Finding("damage", "events", stretch.damage, (stretch.start, stretch.stop - 1)))
                folding = False
            for event in expand(stretch.items, stretch.start, stretch.stop, selection):
                if event.type in HISTORY_TYPES:
                    map_attachments(event.type, event.data, partial(self._check_blob, event.seq))
                if folding:
                    while stops and stops[-1] <= event.seq:
                        self._compare(stops.pop())
                    self._fold(event)
            progress(stretch.stop - stretch.start)
        if folding:
            for count in reversed(stops):
                self._compare(count)
            self._finish()
        return self._findings

    def _plan(self) -> None:
        """Schedule a comparison for the head and for each mark and checkpoint. Report those that cannot be decoded."""
        row = self._rows.row
        if row.head:  # There is none after a deletion or a rewrite, or while large calls run.
            if (head := logs.unpack_head(row.head)) is None:
                self._wrong("head", "its head fails its checksum")
            else:
                self._expect("head", row.count, partial(self._compare_open_state, "head", row.count, head.open_state))
        for kind, count, body in self._rows.marks:
            if not is_sound(body):
                self._wrong("mark", f"a {kind} mark fails its checksum", count)
            elif kind == marks.HISTORY and self._fits("history", count):
                self._indexes[count] = marks.decode_history(unpack(body))
            elif kind == marks.STATE:
                state = marks.decode_state(unpack(body))
                self._expect("mark", count, partial(self._compare_open_state, "mark", count, state.open_state))
                self._expect_rows("mark", state.rows)
        for body, format in self._rows.shelves:
            if format == FORMAT_VERSION and not is_sound(body):
                self._wrong("checkpoint", "a checkpoint fails its checksum; `turnlog rebuild` writes it again")
            self._expect_rows("checkpoint", checkpoints.unpack_shelf(body, format))

    def _expect_rows(self, check: Check, rows: checkpoints.Rows) -> None:
        for row_key, row in rows.items():
            if (key := projection_key(row_key)) in self._projections:
                self._expect(check, row.seq + 1, partial(self._compare_row, check, key, row))
            elif self._fits(check, row.seq + 1):
                self._common.unchecked.add(key)

    def _expect(self, check: Check, count: int, comparison: Callable[[], None]) -> None:
        """Schedule `comparison` for when `count` events have been folded."""
        if self._fits(check, count):
            self._due[count].append(comparison)

    def _fits(self, check: Check, count: int) -> bool:
        """Return whether `count` lies within the log's own events, and report it if not."""
        row = self._rows.row
        if not (fits := row.base_count <= count <= row.count):
            self._wrong(check, f"a {check} is for a point outside the log", count)
        return fits

    def _start(self) -> None:
        """Set the fold to where it stands after the inherited events."""
        # With no row of its own, the prefix can only draw on the ancestors.
        row = self._rows.row
        base = StoredLog(self._stored.db, row._replace(log=0, head=None, count=row.base_count), self._stored.header)
        base.parent = self._stored
        self._base = Prefix(base, row.base_count)
        self._open_state = self._base.open_state()
        self._cells = {cell.projection.key: cell for cell in Cells(self._base).current(self._projections.values())}
        self._routes = Routes(self._cells.values())

    def _fold(self, event: Event[Any]) -> None:
        open_state = self._open_state
        if (
            event.type == "tool/result"
            and open_state.find_to_answer(event.data) is None
            and not any(call.id == event.data["callId"] for call in open_state.unknown)
        ):
            self._note(f"a result answers no open call ({event.data['callId']!r}), so requests leave it out", event.seq)
        self._edited |= event.type in EDIT_TYPES
        open_state.apply(event)
        self._routes.apply(event)

    def _compare(self, count: int) -> None:
        for comparison in self._due[count]:
            comparison()

    def _compare_open_state(self, check: Check, count: int, open_state: OpenState) -> None:
        folded = self._open_state
        agrees = open_state == folded if open_state.is_detailed else open_state.outline() == folded.outline()
        if not agrees:
            self._wrong(check, f"a {check} is wrong about the turn or the calls that are open", count)

    def _compare_row(self, check: Check, key: str, row: Any) -> None:
        cell = self._cells[key]
        state = cell.projection.load(row)
        if state is not MISSING and cell.dump() != bytes(row.val) and (cell.error is not None or state != cell.state):
            advice = "" if cell.projection.trusted else "; if its code has changed, raise its version"
            self._wrong(check, f"a {check} of projection {key!r} differs from a refold{advice}", row.seq + 1)

    def _finish(self) -> None:
        """Make the checks that need the whole fold: of the history, the status, and calls with no result."""
        row = self._rows.row
        if self._edited or self._indexes:
            self._check_history()
        if row.name is None:
            return
        head, open_state = logs.unpack_head(row.head), self._open_state.copy()
        if head is not None and not head.open_state.is_detailed:
            open_state.graph = head.open_state.graph  # Release 0.1.0 drops it, and stores the status without it.
        if logs.Head(open_state, logs.Tail(0)).state != row.state:
            self._wrong("list", "its status in the list does not match its log")
        if self._open_state.unfinished and not self._rows.owned:
            for call in self._open_state.calls:
                if call.stage != "deferred":
                    self._note(f"call {call.id!r} has no result; the next resume gives it one", call.seq)

    def _check_history(self) -> None:
        """Replay the history, to check that every edit applies and that every history mark is right."""
        row = self._rows.row
        start = row.base_count
        inherited = self._common.latest_history.get((row.base, start)) or self._base.messages(start)
        history = History(Prefix(self._stored, row.count).messages, inherited, start)
        for stop in sorted({*self._indexes, row.count}):
            for entries in self._stored.entries(start, stop):
                for entry in entries:
                    try:
                        history.extend([entry])
                    except (InvalidEvent, KeyError):
                        self._wrong("history", "an edit does not apply to the history before it", entry.seq + 1)
                        return
            if stop in self._indexes and self._indexes[stop] != _seqs(history.messages):
                self._wrong("history", "an index of the history differs from a replay", stop)
            start = stop
        self._common.latest_history = {(row.log, row.count): history.messages}

    def _check_blob(self, seq: int, block: Any) -> Any:
        """Report any fault of the blob that an image or file block names, and return the block unchanged."""
        if is_hash(digest := block.get("blob")):
            if digest not in self._common.blob_faults:
                self._common.blob_faults[digest] = self._fault_of(digest)
            fault = self._common.blob_faults[digest]
            if fault == _ABSENT and "size" not in block:
                self._findings.append(Finding("note", "blob", f"blob {digest} was never supplied", (seq, seq)))
            elif fault is not None:
                self._findings.append(Finding("damage", "blob", f"blob {digest} {fault}", (seq, seq)))
            elif self._rows.blob_refs.get(digest, seq + 1) > seq:
                self._wrong("blob", f"the log is not recorded as using blob {digest}", seq + 1)
        return block

    def _fault_of(self, digest: str) -> str | None:
        try:
            return _ABSENT if blobs.load(self._stored.db, digest) is None else None
        except CorruptLog:
            return "does not match its hash"

    def _wrong(self, check: Check, message: str, count: int | None = None) -> None:
        """Report derived data that is wrong about the first `count` events."""
        self._findings.append(Finding("derived", check, message, (count - 1, count - 1) if count else None))

    def _note(self, message: str, seq: int) -> None:
        self._findings.append(Finding("note", "pairing", message, (seq, seq)))


def _seqs(messages: list[Message]) -> list[int]:
    return [message.seq for message in messages]
