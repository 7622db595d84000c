"""What a caller without internals sees: prompts, answers, their attachments, the title, and that a tool ran.

Every reply and every frame for such a caller passes through `narrow`, which keeps only what the tables here list. An
event, a block or a projection that is not listed is left out, a field that is not listed is null, and a reply of a type
that is not listed is an error. So whatever is added to turnlog stays hidden until someone lists it.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ..log.blocks import Attachment, Block, File, Image, Text, ToolCall, ToolResult, as_blocks
from ..log.call_events import ADVICE
from ..log.errors import TurnlogError
from ..log.event_types import CHUNK
from ..log.events import Event
from ..log.header import SessionHeader
from ..log.messages import Message, envelope
from ..log.values import thaw
from ..projections.builtin.preview import is_prompt
from ..sessions.read.inbox_rows import InboxRow
from ..sessions.read.pages import SessionRow
from ..store.approvals import Approval
from . import overview_wire, wire, work_wire

SHOWN_PROJECTIONS = ("title",)
USERS_MESSAGES = ("user/message", "steering/message")
"""These types are a user's own words, unless their `source` says that a program supplied them."""

_EVENT_FIELDS = {
    "user/message": ("content", "source"),
    "steering/message": ("content", "source"),
    "assistant/message": ("content", "interrupted", "adapter"),
    CHUNK: ("index", "kind", "delta"),
    "tool/call": ("callId", "name"),
    "tool/deferred": ("callId", "name", "adapter"),
    "tool/decided": ("callId", "approve"),
    "tool/result": ("callId", "isError", "error"),
    "turn/start": ("turn", "submission"),
    "turn/end": ("turn", "reason"),
    "step/start": ("turn", "step"),
    "step/retry": ("turn", "step"),
    "step/end": ("turn", "step"),
    "history/rewind": ("before", "switch"),
    "session/title": ("title",),
    "session/redacted": (),
}
_NESTED_DATA: dict[str, Callable[[Any], object]] = {
    "content": lambda content: _blocks(as_blocks(content)),
    "source": lambda source: {"kind": source["kind"]},
    "reason": lambda reason: {"kind": reason["kind"]},
    "error": lambda error: {"code": error["code"]} if error and error["code"] in ADVICE else None,
    "adapter": bool,
}

_REPLY_FIELDS: dict[type, str] = {
    SessionHeader: "version id created_at parent_session labels inherited_event_count empty_fork",
    Approval: "session_id key call since expires_at",
    wire.Sessions: "sessions next_cursor",
    wire.ListBaseline: "sessions next_cursor",
    wire.ListChanges: "sessions next_cursor removed order",
    wire.Hits: "hits next_cursor",
    wire.Hit: "session_id seq time type snippet match title",
    wire.TranscriptPage: (
        "header incarnation read_only actions internals messages marks next_before stop as_of_seq last_seq "
        "rewound display values stream status tags"
    ),
    wire.Stream: "stream as_of_seq",
    wire.Branches: "branches",
    wire.Branch: "message current",
    wire.Switched: "switched",
    wire.EventsPage: "events next_before as_of_seq",
    wire.Lineage: "ancestors children more_ancestors more_children",
    wire.Relative: "id title inherited",
    wire.Renamed: "applied",
    wire.Forked: "id header",
    wire.Sent: "sent",
    wire.Cancelled: "cancelled",
    wire.Tagged: "tags",
    wire.Baseline: "header incarnation as_of_seq values",
    work_wire.Submitted: "session_id key after new",
    work_wire.Result: "outcome",
    work_wire.Outcome: "status text",
    work_wire.Approvals: "approvals next_cursor",
    work_wire.Decided: "decided",
    work_wire.Inbox: "inbox total as_of_seq",
    work_wire.Withdrawn: "withdrawn",
    overview_wire.Caller: "actions limited internals",
    overview_wire.PromptState: "number state started text tries due_at had_data default_queue",
    overview_wire.SessionWork: "turn can_tie stopping takes_prompts unfinished prompt approvals inbox inbox_total",
    overview_wire.WorkList: "work more",
    overview_wire.WorkRow: "session_id title updated_at prompt",
}
_USERS_ENVELOPE = Text(envelope("steering", "user")[0])


def narrow(value: Any) -> Any:
    """Return the part of a reply that belongs to the conversation. For a hidden event or message, that is None."""
    match value:
        case None | str() | int():
            return value
        case list() | tuple():
            return [shown for item in value if (shown := narrow(item)) is not None]
        case Event():
            data = _event_data(value.type, value.data)
            return None if data is None else Event(value.type, value.seq, value.time, data)
        case Message():
            return _message(value)
        case wire.WithKind():
            message = _message(value.message)
            return None if message is None else wire.WithKind(message)
        case ToolCall():
            return _block(value)
        case wire.StreamedBlock():
            return _only(value, "index kind text nodes") if value.kind == "text" else None
        case InboxRow():
            if not is_from_a_user(value.type, value.data):
                return None
            data = _event_data(value.type, value.data)
            return replace(_only(value, "key type sent_at turn status"), data=data)
        case SessionRow():
            row = value.__json__()
            listed = ("id", "header", "status", "tags", "updatedAt", "seq", "asOfSeq", "values")
            return {name: _field(name, row[name]) for name in listed}
    if type(value) not in _REPLY_FIELDS:
        raise TurnlogError(f"a {type(value).__name__} is not listed as safe to show to a caller without internals.")
    return _only(value, _REPLY_FIELDS[type(value)])


def is_from_a_user(event_type: str, data: Any) -> bool:
    """Return whether an event holds a user's own words."""
    return event_type in USERS_MESSAGES and is_prompt(data)


def searchable(event: Event[Any]) -> Event[Any] | None:
    """Return what a search may read of an event, as plain JSON data. A tool's traffic has no such part."""
    shown = None if event.type.startswith("tool/") else narrow(event)
    return None if shown is None else Event(shown.type, shown.seq, shown.time, thaw(shown.data))


def shows_blob(entries: Iterable[object], digest: str) -> bool:
    """Return whether a prompt or an answer among the history's `entries` has the blob `digest` as an attachment."""
    messages = (_message(entry) for entry in entries if isinstance(entry, Message))
    blocks = (block for message in messages if message is not None for block in message.content)
    return any(isinstance(block, Attachment) and block.blob == digest for block in blocks)


def _only(struct: msgspec.Struct, listed: str) -> Any:
    """Return a copy of `struct` in which the `listed` fields are narrowed, and all others are None."""
    shown = {name: _field(name, getattr(struct, name)) for name in listed.split()}
    return replace(struct, **dict.fromkeys(struct.__struct_fields__) | shown)


def _field(name: str, value: Any) -> Any:
    if name == "values" and value is not None:
        return {key: value[key] for key in SHOWN_PROJECTIONS if key in value}
    # `page_display` is given only what has been narrowed.
    return value if name in ("labels", "display") else narrow(value)


def _event_data(event_type: str, data: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return what is shown of an event's data, or None if the whole event is hidden."""
    if event_type not in _EVENT_FIELDS:
        return None
    if event_type in USERS_MESSAGES and not is_prompt(data):
        return None
    if event_type == CHUNK and data["kind"] != "text":
        return None
    shown = {name: data[name] for name in _EVENT_FIELDS[event_type] if name in data}
    return shown | {name: cut(shown[name]) for name, cut in _NESTED_DATA.items() if name in shown}


def _message(message: Message) -> Message | None:
    """Return what is shown of an appended message. One that an edit put in the history must not be given."""
    is_users_steering = message.kind == "steering" and message.content[0] == _USERS_ENVELOPE
    if message.kind not in ("prompt", "reply", "result") and not is_users_steering:
        return None
    content = _blocks(message.content)
    return type(message)(message.role, content, message.seq, interrupted=message.interrupted) if content else None


def _blocks(blocks: Iterable[Block]) -> tuple[Block, ...]:
    return tuple([shown for block in blocks if (shown := _block(block)) is not None])


def _block(block: Block) -> Block | None:
    """Build a block anew, which leaves behind its provider data and any field that turnlog does not know."""
    match block:
        case Text():
            return Text(block.text)
        case Image() | File():
            build = Image if isinstance(block, Image) else File
            return build(block.media_type, block.data, block.blob, block.size, block.url, block.name)
        case ToolCall():
            return ToolCall(block.id, block.name, "")
        case ToolResult():
            return ToolResult(block.tool_call_id, (), block.is_error)
    return None
