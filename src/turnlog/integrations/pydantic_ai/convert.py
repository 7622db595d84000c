"""Converts Pydantic AI's messages to ordinary events, and the events that it did not write to messages."""

import base64
import datetime as dt
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

from pydantic_ai import messages as ai
from pydantic_ai.usage import RequestUsage, RunUsage
from pydantic_core import to_jsonable_python

from ...log.blocks import Block, File, Image, Text
from ...log.events import Event
from ...log.messages import message_of
from ..usage import Spent, usage_data

EventData: TypeAlias = tuple[str, dict[str, Any]]
"""An event's type and data."""
Prompt: TypeAlias = str | Sequence[ai.UserContent] | None

_USERS_STEERING = '<steering source="user">'
_OUTPUT_RESULT = "Final result processed."
"""What Pydantic AI answers to the call that carries a run's output. No content comes with it."""


def events_of(message: ai.ModelMessage) -> list[EventData]:
    """Return a message's events, tool results first. A part with no ordinary form is kept only by the entry."""
    if isinstance(message, ai.ModelResponse):
        return [("assistant/message", _reply(message))]
    events = [event for part in message.parts if (event := _request_event(part))]
    return sorted(events, key=lambda event: event[0] != "tool/result")


def mark_tool_content(events: Sequence[EventData], *, is_mid_run: bool, prompt: Prompt) -> None:
    """Say which of a request's prompts may have come from its tools, which hides them from end users.

    Pydantic AI sends a `ToolReturn`'s `content` as a prompt beside the results. In the middle of a run, only steering
    can be a user's there. A run's first request can hold the results of approved calls, and then also its `prompt`,
    if that is known.
    """
    results = [data for event_type, data in events if event_type == "tool/result"]
    if not is_mid_run:
        results = [data for data in results if not data["isError"] and data["content"] != [_text(_OUTPUT_RESULT)]]
    if not results:
        return
    own = None if is_mid_run or prompt is None else _prompt_content(prompt)
    for event_type, data in events:
        opening = next((block.get("text", "") for block in data["content"]), "")
        if event_type == "user/message" and not opening.startswith(_USERS_STEERING) and data["content"] != own:
            data["source"] = {"kind": "tool"}


def result_of(part: ai.ToolReturnPart[Any, Any]) -> EventData:
    items = part.content_items(mode="raw")
    content = _content(items) if part.files else [_text(_as_text(part.content))]
    return "tool/result", {"callId": part.tool_call_id, "content": content, "isError": part.outcome != "success"}


def arguments_of(call: ai.ToolCallPart[Any]) -> str:
    return _as_text(call.args or {})


def counts_of(used: RequestUsage | RunUsage) -> Counter[str]:
    return Counter(
        usage_data(
            total_input=used.input_tokens,
            output=used.output_tokens,
            read=used.cache_read_tokens,
            written=used.cache_write_tokens,
            reasoning=used.output_reasoning_tokens,
        )
    )


def attempts_before(reply: ai.ModelResponse) -> list[Spent]:
    """Return the calls that were paid for and rejected before a reply. The reply's own usage leaves them out."""
    return [Spent(each.model_name, counts_of(each.usage)) for each in reply.failed_attempts or () if each.usage]


def messages_of(
    events: Sequence[Event[Any]], names: Mapping[str, str], blob: Callable[[str], bytes]
) -> list[tuple[ai.ModelMessage, list[Event[Any]]]]:
    """Convert the events that repair, a run or `store.send` left to messages, each paired with its events.

    `names` gives the tool's name for each call id.
    """
    found: list[tuple[ai.ModelMessage, list[Event[Any]]]] = []
    names = dict(names)
    for replies, group in groupby(events, lambda event: event.type == "assistant/message"):
        members = list(group)
        if replies:
            for event in members:
                response = _response(event)
                names |= {call.tool_call_id: call.tool_name for call in response.tool_calls}
                found.append((response, [event]))
        else:
            parts = [_request_part(event, names, blob) for event in members]
            found.append((ai.ModelRequest(parts, timestamp=_time(members[0]), state="interrupted"), members))
    return found


def _reply(response: ai.ModelResponse) -> dict[str, Any]:
    content: list[dict[str, Any]] = []
    for part in response.parts:
        if isinstance(part, ai.TextPart | ai.ThinkingPart):
            content.append({"type": "text" if isinstance(part, ai.TextPart) else "reasoning", "text": part.content})
        elif isinstance(part, ai.ToolCallPart):
            call = {"id": part.tool_call_id, "name": part.tool_name, "arguments": arguments_of(part)}
            content.append({"type": "tool-call", **call})
        elif isinstance(part, ai.FilePart):
            content += _content([part.content])
    optional = {
        "usage": dict(counts_of(response.usage)),
        "provider": response.provider_name,
        "model": response.model_name,
        "interrupted": response.state == "interrupted",
    }
    return {"content": content} | {name: value for name, value in optional.items() if value}


def _request_event(part: ai.ModelRequestPart) -> EventData | None:
    if isinstance(part, ai.ToolReturnPart):
        return result_of(part)
    if isinstance(part, ai.SystemPromptPart):
        return "system/message", {"content": [_text(part.content)]}
    if isinstance(part, ai.UserPromptPart):
        return "user/message", {"content": _prompt_content(part.content)}
    if part.part_kind == "retry-prompt" or part.part_kind == "retry-feedback":
        content = [_text(part.model_response())]
        if part.part_kind == "retry-prompt" and part.tool_name is not None:
            return "tool/result", {"callId": part.tool_call_id, "content": content, "isError": True}
        return "context/message", {"content": content, "source": {"kind": "retry"}}
    return None


def _prompt_content(prompt: str | Sequence[ai.UserContent]) -> list[dict[str, Any]]:
    return _content([prompt] if isinstance(prompt, str) else prompt)


def _content(items: Iterable[Any]) -> list[dict[str, Any]]:
    blocks = []
    for item in items:
        if isinstance(item, ai.BinaryContent):
            kind, data = "image" if item.is_image else "file", base64.b64encode(item.data).decode()
            blocks.append({"type": kind, "mediaType": item.media_type, "data": data})
        elif isinstance(item, ai.FileUrl):
            blocks.append({"type": "image" if isinstance(item, ai.ImageUrl) else "file", "url": item.url})
        elif not isinstance(item, ai.CachePoint):
            blocks.append(_text(_as_text(item.content if isinstance(item, ai.TextContent) else item)))
    return blocks


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    # The standard encoder, because Pydantic's refuses a lone surrogate.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=_jsonable)


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


def _time(event: Event[Any]) -> dt.datetime:
    return dt.datetime.fromtimestamp(event.time / 1000, dt.UTC)


def _response(event: Event[Any]) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    for block in event.data["content"]:
        if block["type"] == "text":
            parts.append(ai.TextPart(block["text"]))
        elif block["type"] == "tool-call":
            parts.append(ai.ToolCallPart(block["name"], block["arguments"], block["id"]))
    return ai.ModelResponse(
        parts, timestamp=_time(event), state="interrupted" if event.data.get("interrupted") else "complete"
    )


def _request_part(event: Event[Any], names: Mapping[str, str], blob: Callable[[str], bytes]) -> ai.ModelRequestPart:
    message = message_of(event)
    assert message is not None
    if event.type == "system/message":
        return ai.SystemPromptPart(message.text, timestamp=_time(event))
    if event.type != "tool/result":
        return ai.UserPromptPart(_user_content(message.content, blob), timestamp=_time(event))
    (result,) = message.tool_results
    return ai.ToolReturnPart(
        names.get(result.tool_call_id, ""),
        _user_content(result.content, blob),
        result.tool_call_id,
        timestamp=_time(event),
        outcome="interrupted" if "error" in event.data else "failed" if result.is_error else "success",
    )


def _user_content(blocks: Sequence[Block], blob: Callable[[str], bytes]) -> str | list[ai.UserContent]:
    items: list[Any] = []
    for block in blocks:
        if isinstance(block, Text):
            items.append(block.text)
        elif isinstance(block, Image | File) and block.blob:
            items.append(ai.BinaryContent(blob(block.blob), media_type=block.media_type or "application/octet-stream"))
        elif isinstance(block, Image | File) and block.url:
            items.append((ai.ImageUrl if isinstance(block, Image) else ai.DocumentUrl)(block.url))
    return "".join(items) if all(isinstance(item, str) for item in items) else items
