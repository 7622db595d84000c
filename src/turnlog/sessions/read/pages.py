"""Pages of the session list, and pages of a transcript. Neither costs more as a session grows."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar, overload

import msgspec

from ...log.arguments import check_range
from ...log.errors import CorruptLog, InvalidInput
from ...log.header import FORMAT_VERSION, SessionHeader, checked_labels, checked_tags, checked_text
from ...log.messages import Message
from ...log.transcript import last_messages
from ...projections.builtin.title import renamed_state
from ...projections.registered import RegisteredProjection
from ...projections.snapshot import CachedValues
from ...storage import checkpoints, logs, session_tags
from ...storage.database import Database
from ...storage.session_list import STATES, Filter, Listed, Position, Status, list_logs
from ...storage.stored_log import StoredLog
from .inbox_rows import InboxRow, read_inbox

logger = logging.getLogger("turnlog")

Row = TypeVar("Row")

MAX_PAGE = 100_000

# Positions in a `Listed` row, which is a plain tuple so that a long list stays cheap.
_TOUCHED: Final = 0
_NAME: Final = 2
_HEADER: Final = 3
_COUNT: Final = 4
_SUMMARY: Final = 7
_SUMMARY_FORMAT: Final = 8
_TAGS: Final = 9
_WAITING_TITLE: Final = 10


class SessionRow:
    """One session in a list. `values` holds the views of its summary projections, as they were at `as_of_seq`."""

    __slots__ = ("_listed", "_projections", "_values", "id", "status")

    def __init__(self, listed: Listed, status: Status, projections: Mapping[str, RegisteredProjection[Any]]) -> None:
        self.id: str = listed[_NAME].decode(errors="replace")
        self.status = status
        self._listed, self._projections = listed, projections
        self._values: CachedValues | None = None

    @property
    def header(self) -> SessionHeader:
        try:
            return logs.unpack_header(self._listed[_HEADER])
        except CorruptLog:  # One damaged session must not break the list.
            logger.error("the header of session %r is damaged", self.id)
            return SessionHeader(version=FORMAT_VERSION, id=self.id, created_at=0, inherited_event_count=0)

    @property
    def updated_at(self) -> int:
        """When the session was last updated, in epoch milliseconds."""
        return self._listed[_TOUCHED] // 1000

    @property
    def seq(self) -> int:
        """The number of durable events."""
        return self._listed[_COUNT]

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags that `store.tag` gave the session, sorted."""
        return session_tags.unpack_names(self._listed[_TAGS])

    @property
    def values(self) -> CachedValues:
        if self._values is None:
            rows: Any = checkpoints.unpack_shelf(self._listed[_SUMMARY], self._listed[_SUMMARY_FORMAT])
            if (title := self._listed[_WAITING_TITLE]) is not None and (row := rows.get("title")) is not None:
                rows["title"] = msgspec.structs.replace(row, val=renamed_state(row.val, title))
            self._values = CachedValues(self._projections, rows, self._listed[_COUNT])
        return self._values

    @property
    def as_of_seq(self) -> int:
        return self.values.as_of_seq

    def __json__(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "header": self.header,
            "status": self.status,
            "tags": self.tags,
            "updatedAt": self.updated_at,
            "seq": self.seq,
            "asOfSeq": self.as_of_seq,
            "values": self.values,
        }

    def __repr__(self) -> str:
        return f"<SessionRow {self.id!r} {self.status}>"


def stored_row_of(row: SessionRow) -> Listed:
    """Return a row's undecoded columns, which are cheap to compare. This is for turnlog's own upper layers."""
    return row._listed  # noqa: SLF001 - this module's own class


class CursorPage(Sequence[Row]):
    """Some rows of a longer list, with the cursor of those that follow."""

    def __init__(self, rows: list[Row], next_cursor: str | None) -> None:
        self._rows, self.next_cursor = rows, next_cursor

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self._rows[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._rows!r}, next_cursor={self.next_cursor!r})"


class SessionList(CursorPage[SessionRow]):
    """A page of sessions. Pass `next_cursor` as `cursor` for the next page. It is None on the last page."""

    def __json__(self) -> dict[str, Any]:
        return {"sessions": self._rows, "nextCursor": self.next_cursor}


class Page(msgspec.Struct, frozen=True, rename="camel"):
    """A page of a transcript's messages, oldest first.

    Pass `next_before` as `before` for older ones. It is None if there are none. The newest page also has the
    session's `inbox`.
    """

    messages: list[Message]
    next_before: int | None
    as_of_seq: int
    inbox: list[InboxRow] = []


def list_sessions(
    db: Database, projections: Mapping[str, RegisteredProjection[Any]], limit: int, cursor: str | None, wanted: Filter
) -> SessionList:
    """Return the page after `cursor` of the sessions that match."""
    check_range("limit", limit, 1, MAX_PAGE)
    found = list_logs(db, limit + 1, None if cursor is None else _position(cursor), wanted)
    rows = [SessionRow(listed, actual, projections) for listed, actual in found[:limit]]
    return SessionList(rows, cursor_after(rows[-1]) if len(found) > limit else None)


def cursor_after(row: SessionRow) -> str:
    """Return the cursor of the page that follows this row."""
    touched, log = stored_row_of(row)[:2]
    return f"{touched}.{log}"


def cursor_at(row: logs.LogRow) -> str:
    """Return the cursor of the page that begins with this log, until the log is next updated."""
    return f"{row.touched}.{row.log + 1}"


def checked_filter(tags: list[bytes], status: Status | None, *, roots: bool) -> Filter:
    if status is not None and (not isinstance(status, str) or status not in STATES):
        raise InvalidInput(f"status must be one of {', '.join(STATES)}, not {status!r}.")
    return Filter(tags, status, roots)


def filter_tags(
    cwd: str | None, parent: str | None, labels: Mapping[str, str] | None, tags: Iterable[str] | None = None
) -> list[bytes]:
    """Validate the filters, and return the index tags that a session must have to match them."""
    cwd, parent = (
        None if text is None else checked_text(text, name) for name, text in (("cwd", cwd), ("parent", parent))
    )
    hashes = logs.tags_of(cwd, parent, checked_labels(labels))
    # The first hash picks the index to walk. One user has fewer sessions than a tag that every user shares.
    return hashes + [session_tags.hash_of(name) for name in checked_tags(() if tags is None else tags, "tags")]


def read_page(stored: StoredLog, before: int | None, count: int, *, rewound: bool) -> Page:
    """Return the last `count` messages of the transcript before seq `before`."""
    check_range("messages", count, 1, MAX_PAGE)
    if before is not None:
        check_range("before", before, 0)
    inbox: list[InboxRow] = []
    if before is None:
        # The log is read as far as it went with this inbox, so a message that moves between them shows exactly once.
        stored, inbox = read_inbox(stored)
    stop = stored.row.count if before is None else min(before, stored.row.count)
    messages, more = last_messages(stored.entries_before, stop, count, rewound=rewound)
    next_before = min(message.seq for message in messages) if more else None
    return Page(messages, next_before, stored.row.count - 1, inbox)


def _position(cursor: object) -> Position:
    """Parse a cursor into the position, in the list, of the last session on the page before."""
    touched, log = cursor_numbers(cursor, 2)
    return touched, log


def cursor_numbers(cursor: object, count: int) -> list[int]:
    """Return the `count` numbers that a cursor holds."""
    parts = cursor.split(".") if isinstance(cursor, str) else []
    if len(parts) != count or not all(part.isdecimal() and len(part) <= 18 for part in parts):
        raise InvalidInput(f"{cursor!r:.60} is not a cursor. Pass the next_cursor of the page before.")
    return [int(part) for part in parts]
