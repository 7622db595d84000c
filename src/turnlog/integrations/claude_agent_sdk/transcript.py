"""Folds a session into the SDK's entries, and into what the next write must know of them.

An *exchange* is a prompt, a reply or a summary, with the entries that descend from it up to the next one. Parallel
calls and their results are siblings in the SDK's tree, so only a message that leaves the current exchange is a branch.
"""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from ...log.events import Event
from ..appender import MESSAGE_TYPES
from ..lossless import unpack
from ..request_header import HEADER, UNSEEN
from ..usage import USAGE

ENTRIES = "claudeEntries"
"""This field holds the packed entries that an event stands for."""
KEPT = "claude-agent-sdk/entries"
"""This event holds entries that are not messages."""
STATUS = "claude-agent-sdk/status"
OUTPUT = "claude-agent-sdk/output"
"""This event holds a tool's output that the CLI saved in a file."""
SPAN = "claudeSpan"
"""This field of an `adapter/usage` holds the `Span` that it covers."""
SUMMARY = "claudeSummary"
"""This field of an `adapter/usage` holds the seq of a summary that is no longer unreported."""
ENTRY_TYPES = (*MESSAGE_TYPES, KEPT)
_START = -1
"""This stands for the exchange before the first."""
_THINKING = ("thinking", "redacted_thinking")


class Span(NamedTuple):
    """A time in a run, in milliseconds, all of whose model calls have been counted from the run's totals."""

    run: int
    since: int
    before: int

    def covers(self, time: int | None) -> bool:
        return time is not None and self.since <= time < self.before


def entries_in(event: Event[Any], blob: Callable[[str], bytes]) -> list[Any]:
    """Return new copies of the SDK's entries in an event of one of the `ENTRY_TYPES`."""
    entries: list[Any] = unpack(event.data.get(ENTRIES, ()), event.data.get("content", ()), blob)
    if event.type == "assistant/message" and any(map(_lost_its_signature, event.data["content"])):
        # The API refuses thinking that has no signature.
        for message in (entry.get("message") for entry in entries):
            if isinstance(message, dict) and isinstance(blocks := message.get("content"), list):
                message["content"] = [block for block in blocks if text_at(block, "type") not in _THINKING]
    return entries


def _lost_its_signature(block: Any) -> bool:
    """Return whether a block is reasoning whose signature a redaction has removed."""
    return bool(block["type"] == "reasoning" and block.get("providerData", {}).get("anthropic") == {})


def text_at(value: Any, *path: str) -> str | None:
    """Return the string at a path, or None if there is none. The SDK promises nothing about an entry's fields."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def time_of(entry: Any) -> int | None:
    """Return when the CLI made an entry, in milliseconds since 1970, or None if it does not say."""
    try:
        return round(datetime.fromisoformat(text_at(entry, "timestamp") or "").timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        return None


def is_marked_as_copy(entry: Any) -> bool:
    """Return whether an entry says that a fork copied it. The SDK marks each one, and the CLI only the replies."""
    if text_at(entry, "forkedFrom", "sessionId") is not None:
        return True
    asked_in = text_at(entry, "requestSessionId")
    return asked_in not in (None, text_at(entry, "sessionId")) and not entry.get("isSidechain")


def preserved_by(boundary: Any) -> tuple[list[str], bool]:
    """Return the uuids that a compaction kept, or the first and last of them, and whether its summary comes first."""
    found: dict[str, Any] = {}
    metadata = boundary.get("compactMetadata")
    for name in ("preservedSegment", "preservedMessages"):
        if isinstance(metadata, dict) and isinstance(metadata.get(name), dict):
            found |= metadata[name]
    uuids = found["uuids"] if isinstance(found.get("uuids"), list) else [found.get("headUuid"), found.get("tailUuid")]
    return [uuid for uuid in uuids if isinstance(uuid, str)], found.get("anchorUuid") != boundary.get("uuid")


class Transcript:
    """The fold of one session."""

    types = (
        *ENTRY_TYPES,
        "history/replace",
        "history/rewind",
        "session/title",
        "turn/start",
        "turn/end",
        STATUS,
        HEADER,
        USAGE,
    )
    frozen = False

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.versions: dict[str, list[Any]] = {}
        """This holds the entries that have each uuid. There is seldom more than one."""
        self.seqs: dict[str, int] = {}
        """This holds the seq of the event that has each uuid's first entry."""
        self.usages: dict[str, list[Any]] = {}
        """This holds each `usage` that has been counted for each reply, by the API's id for it."""
        self.shortfalls: list[tuple[Span, str, Any]] = []
        """This holds the span, the model and the `usage` of each event that counts tokens from a run's totals."""
        self.unreported: dict[int, tuple[str | None, str | None]] = {}
        """This holds the uuid and the model of each summary whose tokens are not counted, by its event's seq."""
        self.answered: set[str] = set()
        """This holds the id of each call that has had a result, on any branch."""
        self.boundary: Any = {}
        """This is the latest `compact_boundary` entry."""
        self.turn = 0
        self.in_turn = self.is_running = False
        self.is_answered = False
        """This is true while the last message is a reply with no calls."""
        self.header = UNSEEN
        self.model: str | None = None
        self.title: str | None = None
        self.named_by_user = False
        self._exchange_of: dict[str, int] = {}
        """This holds the exchange of each uuid. An exchange is known by the seq that began it."""
        self._exchange = _START
        """This is the current exchange, which the history ends in."""
        self._ends: dict[int, int] = {}
        """This holds the seq at which the history last left each exchange."""
        self._ended_at: dict[int, int] = {}
        """This holds the exchange that the history left at each such seq."""
        self._follows_context = False

    def apply(self, event: Event[Any], blob: Callable[[str], bytes]) -> None:
        data = event.data
        if event.type == "turn/start":
            self.turn, self.in_turn = data["turn"], True
        elif event.type == "turn/end":
            self.in_turn = False
        elif event.type == STATUS:
            self.is_running = data["status"] == "running"
        elif event.type == HEADER:
            self.header = data
        elif event.type == "session/title":
            self.title = data["title"]
        elif event.type == "history/rewind":
            self._enter(self._ended_at.get(data["before"], self._exchange), event.seq)
        elif event.type == "history/replace":
            self._note_compaction(event)
        elif event.type == USAGE:
            self._note_usage(data)
        else:
            if event.type != KEPT:
                self.is_answered = False
            if event.type == "assistant/message":
                self._note_reply(event)
            elif event.type == "tool/result":
                self.answered.add(data["callId"])
            elif event.type == "user/message":
                self._note_user_message(event)
            for entry in entries_in(event, blob):
                self._add(entry, event)

    def spans(self, run: int | None) -> list[Span]:
        """Return the spans of one run, or of all."""
        return [span for span, _, _ in self.shortfalls if run in (None, span.run)]

    def branch_point(self, entry: Any, *, is_prompt: bool) -> int | None:
        """Return the seq to rewind to before a message, or None if it follows on from the current exchange."""
        exchange = _START if is_prompt and entry.get("parentUuid", "") is None else self._parent_exchange(entry)
        return None if exchange == self._exchange else self._ends[exchange]

    def _parent_exchange(self, entry: Any) -> int:
        return self._exchange_of.get(text_at(entry, "parentUuid") or "", self._exchange)

    def _enter(self, exchange: int, seq: int) -> None:
        self._ends[self._exchange], self._ended_at[seq] = seq, self._exchange
        self._exchange = exchange

    def _note_user_message(self, event: Event[Any]) -> None:
        """Begin a prompt's exchange. An editor's context comes first, and its event holds the prompt's entry."""
        author = text_at(event.data, "source", "kind")
        if author == "context" or (author == "user" and not self._follows_context):
            self._enter(event.seq, event.seq)
        self._follows_context = author == "context"

    def _note_reply(self, event: Event[Any]) -> None:
        data = event.data
        self.model = data.get("model") or self.model
        calls = [block["id"] for block in data["content"] if block["type"] == "tool-call"]
        self.is_answered = not calls
        self.answered.difference_update(calls)  # A gateway may use an id again.
        id = (text_at(data, "usageKey") or "").partition("+")[0]
        if id not in self.usages:
            self._enter(event.seq, event.seq)
        if id:
            self.usages.setdefault(id, []).append({} if data.get("usageCounted") else data.get("usage") or {})

    def _note_usage(self, data: Any) -> None:
        if SPAN in data:
            self.shortfalls.append((Span(*data[SPAN]), data["model"], data["usage"]))
        self.unreported.pop(data.get(SUMMARY), None)

    def _note_compaction(self, event: Event[Any]) -> None:
        """Begin the summary's exchange. What follows it may descend from the summary, or from what was preserved."""
        if event.data.get("reason") == "compaction":
            self._enter(event.seq, event.seq)
            summary = text_at(self.entries[-1] if self.entries else {}, "uuid")
            if event.data.get("usage") == {}:
                self.unreported[event.seq] = summary, event.data.get("model")
            for uuid in [*preserved_by(self.boundary)[0], summary]:
                if uuid is not None:
                    self._exchange_of[uuid] = self._exchange

    def _add(self, entry: Any, event: Event[Any]) -> None:
        self.entries.append(entry)
        if (uuid := text_at(entry, "uuid")) is not None:
            self.versions.setdefault(uuid, []).append(entry)
            self.seqs.setdefault(uuid, event.seq)
            self._exchange_of.setdefault(uuid, self._parent_exchange(entry) if event.type == KEPT else self._exchange)
        if entry.get("subtype") == "compact_boundary":
            self.boundary = entry
        self.named_by_user |= entry.get("type") == "custom-title"


def counts_in(usage: Any) -> Counter[str]:
    """Return the plain counts in an event's `usage`."""
    return Counter({name: count for name, count in usage.items() if type(count) is int})
