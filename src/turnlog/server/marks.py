"""Marks: the events among a page's messages, cut down to what a reader needs, such as why a turn ended."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..log.blocks import Attachment, Block, ToolResult
from ..log.event_types import MESSAGE_TYPES
from ..log.events import Event
from ..log.messages import Message, message_of, replacements_of
from ..log.open_state import ADAPTERS_FIELDS
from ..providers.claude_code import error_of
from ..providers.native import json_object
from ..sessions.read.views import SessionView

MARK_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys(MESSAGE_TYPES, ("source",)) | {
    "assistant/message": ("model", "usage"),
    "tool/call": ("callId", "callKey", "replaces"),
    "tool/deferred": ("callId", "callKey", "adapter"),
    "tool/result": ("callId", "error", "subagent"),
    "turn/start": ("turn",),
    "turn/end": ("turn", "reason"),
    "step/start": (),
    "step/retry": ("error",),
    "step/end": ("error",),
    "session/redacted": (),
    "history/replace": ("start", "end", "messages", "reason", "tokenDelta"),
    "history/rewind": ("before",),
    "claude-code/api-error": (),
    "dsh/llm/retry": (),
}


def marks_of(view: SessionView, events: Iterable[Event[Any]]) -> Iterator[Event[Any]]:
    """Yield the mark of each event. A call that ran with other arguments than the model's has them as `ranWith`."""
    asked: dict[str, list[str]] = {}
    for event in events:
        data, mark = event.data, _mark(view, event)
        if event.type == "assistant/message":
            for block in data["content"]:
                if block["type"] == "tool-call":
                    asked.setdefault(block["id"], []).append(block["arguments"])
        elif event.type == "tool/call" and not _was_asked(data["arguments"], asked.get(data["callId"])):
            mark.data["ranWith"] = data["arguments"]
        yield mark


def _was_asked(arguments: str, asked: list[str] | None) -> bool:
    """Return whether a tool's arguments are among the model's, if those are known. A framework may respace them."""
    return (
        asked is None or arguments in asked or (json_object(arguments) or {}) in [json_object(a) or {} for a in asked]
    )


def _mark(view: SessionView, event: Event[Any]) -> Event[Any]:
    data = event.data
    shown = {name: data[name] for name in MARK_FIELDS[event.type] if name in data}
    match event.type:
        case "assistant/message" if not ADAPTERS_FIELDS.isdisjoint(data):
            shown["adapter"] = True
        case "history/replace":
            shown |= _what_was_replaced(view, event)
        case "history/rewind" if data["before"] < event.seq and view.events[data["before"]].type == event.type:
            shown["switch"] = True  # Taking a rewind back is how `switch` returns to a branch.
        case "claude-code/api-error" | "dsh/llm/retry":
            shown["message"] = _error_in(data)
    return Event(event.type, event.seq, event.time, shown)


def _error_in(data: Any) -> str | None:
    """Return the text of the API error that an imported event reports. Its shape is the other program's."""
    try:
        return str(data["failure"]["message"]) if "failure" in data else error_of(data)
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def _what_was_replaced(view: SessionView, edit: Event[Any]) -> dict[str, Any]:
    """Return `edits`, the ends of the span that are earlier edits, and `part`, the type of a lone excluded block."""
    ends = [view.events[seq] for seq in dict.fromkeys([edit.data["start"], edit.data["end"]]) if 0 <= seq < edit.seq]
    earlier = [{"seq": end.seq, "reason": end.data.get("reason")} for end in ends if end.type == edit.type]
    found: dict[str, Any] = {"edits": earlier} if earlier else {}
    if edit.data.get("reason") == "exclude" and len(ends) == 1:
        old = list(_leaves(replacements_of(ends[0]) or filter(None, [message_of(ends[0])])))
        new = list(_leaves(replacements_of(edit)))
        changed = [was for was, now in zip(old, new, strict=False) if was != now]
        if len(old) == len(new) and len(changed) == 1 and (len(old) > 1 or isinstance(changed[0], Attachment)):
            found["part"] = changed[0].type
    return found


def _leaves(messages: Iterable[Message]) -> Iterator[Block]:
    for message in messages:
        for block in message.content:
            yield from block.content if isinstance(block, ToolResult) else [block]
