"""The model calls that a log records, each with the history that the model saw.

A call is found by its reply and not by `step/start`, which seeds and some adapters' logs lack. An attempt that left
no reply is not one. The histories of successive calls share what they have in common, so listing them is linear.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from .event_types import CHUNK, EDIT_TYPES, HISTORY_TYPES, RequestHeader, Usage
from .events import Event, Selection
from .history import History
from .messages import Message, message_of

MODEL_CALL_EVENTS = Selection(
    HISTORY_TYPES | {CHUNK, "request/header", "step/start", "step/retry", "step/end"}, first_chunks=True
)
_SENT_MEANWHILE = ("steering/message", "context/message")


@dataclass(slots=True, eq=False, repr=False)
class _Link:
    """The last message of a history, and the link of the one before it."""

    message: Message
    earlier: "_Link | None"


@dataclass(frozen=True, eq=False)
class RecordedStep:
    """One call to the model: what it was sent, and its `reply`.

    `rewound` means that a rewind has since taken the reply back, and `inherited` that a fork has it from its parent.
    """

    reply: Message
    request: RequestHeader | None
    """This is the `request/header` that applied, if the session has one."""
    request_seq: int | None
    system: str | None
    """This is the system prompt that the request had besides the system messages in `history`."""
    model: str | None
    usage: Usage | None
    finish: str | None
    rewound: bool
    inherited: bool
    _last: _Link | None = field(repr=False)
    _length: int = field(repr=False)
    shared: int
    """The history starts with this many messages of the previous step's history and reply."""

    @property
    def seq(self) -> int:
        """The seq of the reply."""
        return self.reply.seq

    @property
    def tools(self) -> tuple[Any, ...]:
        """The tools that were offered, in the format of `request.provider`. It is empty if they were not logged."""
        return tuple(self.request.tools or ()) if self.request else ()

    @cached_property
    def history(self) -> list[Message]:
        """The messages that the model saw, before any budget or correction. The list is built when first asked for."""
        return self._from(0)

    @property
    def added(self) -> list[Message]:
        """The same as `history[shared:]`, at the cost of only those messages."""
        return self._from(self.shared)

    def _from(self, start: int) -> list[Message]:
        messages: list[Message] = []
        link = self._last
        while link is not None and start + len(messages) < self._length:
            messages.append(link.message)
            link = link.earlier
        return messages[::-1]


class _Seen(NamedTuple):
    """A history at one moment, and how many of its first messages were the same at the previous call's end."""

    last: _Link | None
    length: int
    shared: int


class _LinkedHistory:
    """A history that can be captured at the cost of what has changed since the last capture."""

    def __init__(self, earlier: Callable[[int], list[Message]]) -> None:
        self._history = History(earlier)
        self._links: list[_Link] = []
        self._shared = 0

    def edit(self, event: Event[Any]) -> None:
        span, messages = self._history.plan(event)
        same = span.start
        for old, new in zip(self._history.messages[span], messages, strict=False):
            if old != new:
                break
            same += 1
        self._unlink_from(same)
        self._history.extend([event])

    def append(self, message: Message) -> None:
        messages = self._history.messages
        self._history.extend([message])
        at = len(messages) - 1
        while messages[at] is not message:  # A result goes before those of later calls.
            at -= 1
        self._unlink_from(at)

    def capture(self) -> _Seen:
        links = self._links
        for message in self._history.messages[len(links) :]:
            links.append(_Link(message, links[-1] if links else None))
        return _Seen(links[-1] if links else None, len(links), self._shared)

    def share(self, count: int) -> None:
        """Note that the first `count` messages are those of a call that has just ended."""
        self._shared = count

    def _unlink_from(self, at: int) -> None:
        del self._links[at:]
        self._shared = min(self._shared, at)


def recorded_steps(
    events: Iterable[Event[Any]],
    rewinds: Iterable[Event[Any]],
    earlier: Callable[[int], list[Message]],
    inherited: int,
) -> Iterator[RecordedStep]:
    """Yield the calls among a log's `MODEL_CALL_EVENTS`, in order.

    `rewinds` are its `history/rewind` events, `earlier(count)` is the history of its first `count` events, and
    `inherited` is the number of events that it has from a parent.
    """
    finder = _Finder(_LinkedHistory(earlier), rewound_spans(rewinds), inherited)
    for event in events:
        if (whole := finder.apply(event)) is not None:
            yield whole
    if finder.latest is not None:
        yield finder.latest


def rewound_spans(rewinds: Iterable[Event[Any]]) -> list[range]:
    """Return the seqs that stand rewound at the end of the log, latest first. A rewind can itself be rewound."""
    spans: list[range] = []
    for rewind in reversed(list(rewinds)):
        if not spans or rewind.seq < spans[-1].start:
            spans.append(range(rewind.data["before"], rewind.seq))
    return spans


class _Finder:
    """This class follows a log, and holds each call back until the next, since a reply can be logged in pieces."""

    def __init__(self, history: _LinkedHistory, rewound: list[range], inherited: int) -> None:
        self.latest: RecordedStep | None = None
        self._history, self._rewound, self._inherited = history, rewound, inherited
        self._request: RequestHeader | None = None
        self._request_seq: int | None = None
        self._system: str | None = None
        self._streaming: _Seen | None = None
        """This is the history when the reply that is being streamed began."""
        self._in_step = self._step_has_reply = False
        self._last_change: Event[Any] | None = None
        self._reply_id: str | None = None
        self._said_in_steps: set[int] = set()

    def apply(self, event: Event[Any]) -> RecordedStep | None:
        """Take the next event, and return a call if that shows it to be whole."""
        whole = None
        if event.type == CHUNK:
            self._streaming = self._streaming or self._history.capture()
            return None
        if event.type == "request/header":
            self._request, self._request_seq, self._system = event.payload, event.seq, _system_of(event.data)
            if event.data.get("afterReply") is True and self.latest is not None:  # An adapter learnt of it late.
                self.latest = replace(self.latest, request=self._request, request_seq=event.seq, system=self._system)
        elif event.type == "assistant/message":
            whole = self._reply(event)
        elif event.type in EDIT_TYPES:
            self._history.edit(event)
        elif (message := message_of(event)) is not None:
            self._history.append(message)
        elif event.type != "step/retry":
            self._in_step, self._step_has_reply = event.type == "step/start", False
        if event.type not in _SENT_MEANWHILE:
            self._streaming = None
        if event.type in HISTORY_TYPES:
            self._last_change = event
        return whole

    def _reply(self, event: Event[Any]) -> RecordedStep | None:
        message, seen = message_of(event), self._streaming or self._history.capture()
        in_place = seen.length == self._history.capture().length
        if message is not None:
            self._history.append(message)
        if not self._is_call(event, message):
            return None
        step = self._step(event, message or Message("assistant", (), event.seq), seen)
        self._history.share(seen.length + int(in_place and message is not None))
        joined = self.latest and self._joined(self.latest, step, _reply_id(event))
        whole, self.latest = None if joined else self.latest, joined or step
        self._step_has_reply, self._reply_id = True, _reply_id(event)
        return whole

    def _is_call(self, event: Event[Any], message: Message | None) -> bool:
        if message is None:  # Importers log late usage as an empty reply, which has no reason for its finish.
            return "finish" in event.data and not self._step_has_reply
        said = hash((message.text, *[call.id for call in message.tool_calls]))
        if self._in_step:
            self._said_in_steps.add(said)
            return True
        # An adapter that has edited its way past a reply appends it again, outside any step.
        return not (said in self._said_in_steps and ("usageCounted" in event.data or self._follows_edit()))

    def _follows_edit(self) -> bool:
        return self._last_change is not None and self._last_change.type in EDIT_TYPES

    def _step(self, event: Event[Any], reply: Message, seen: _Seen) -> RecordedStep:
        while self._rewound and self._rewound[-1].stop <= event.seq:
            self._rewound.pop()
        data = event.data
        return RecordedStep(
            reply=reply,
            request=self._request,
            request_seq=self._request_seq,
            system=self._system,
            model=data.get("model") or (self._request.model if self._request else None),
            usage=None if data.get("usage") is None else msgspec.convert(data["usage"], Usage),
            finish=data.get("finish"),
            rewound=bool(self._rewound) and event.seq in self._rewound[-1],
            inherited=event.seq < self._inherited,
            _last=seen.last,
            _length=seen.length,
            shared=seen.shared,
        )

    def _joined(self, first: RecordedStep, second: RecordedStep, reply_id: str | None) -> RecordedStep | None:
        """Return the one call of which both are pieces, or None if they are two calls."""
        change, old, new = self._last_change, first.reply.content, second.reply.content
        if change is None:
            return None
        if change.seq == first.seq and first.reply.interrupted and second.reply.interrupted and self._step_has_reply:
            # The text of a broken stream was too long for one event.
            self._history.share(len(first.history))
            return replace(first, reply=msgspec.structs.replace(first.reply, content=old + new))
        if reply_id is not None and reply_id == self._reply_id and change.type == "assistant/message":
            # The Claude Agent SDK sent the blocks of one reply in several batches.
            self._history.share(len(first.history))
            reply = msgspec.structs.replace(first.reply, content=old + new)
            return replace(first, reply=reply, usage=_sum(first.usage, second.usage))
        taken_back = change.type == "history/rewind" and change.data["before"] == first.seq
        if taken_back and old and new[: len(old)] == old and (len(new) > len(old) or self._step_has_reply):
            # An importer found more of a reply that it had already logged.
            return replace(second, shared=first.shared, usage=_sum(first.usage, second.usage))
        return None


def _reply_id(event: Event[Any]) -> str | None:
    """Return the API's id for a reply that the Claude Agent SDK's adapter logged."""
    key = event.data.get("usageKey") if "claudeEntries" in event.data else None
    return key.partition("+")[0] if isinstance(key, str) else None


def _system_of(header: Mapping[str, Any]) -> str | None:
    """Return the system prompt in a `request/header`: `system=`, an API's own setting for it, or dsh's field."""
    options, settings = header.get("options"), header.get("settings") or {}
    own = options.get("system") if isinstance(options, Mapping) else None
    given = [settings.get("instructions"), settings.get("system_instruction") or own, header.get("system")]
    return "\n\n".join(text for each in given for text in _texts_in(each)) or None


def _texts_in(prompt: Any) -> list[str]:
    if isinstance(prompt, Mapping):
        return _texts_in(prompt.get("text", prompt.get("parts")))
    if isinstance(prompt, list | tuple):
        return [text for part in prompt for text in _texts_in(part)]
    return [prompt] if isinstance(prompt, str) and prompt else []


def _sum(first: Usage | None, second: Usage | None) -> Usage | None:
    if first is None or second is None:
        return first or second
    pairs = zip(msgspec.structs.astuple(first), msgspec.structs.astuple(second), strict=True)
    return Usage(*[None if one is None and other is None else (one or 0) + (other or 0) for one, other in pairs])
