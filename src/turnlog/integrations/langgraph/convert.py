"""Converts a LangChain message to the type and data of an ordinary turnlog event."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from ...log.messages import as_replacement
from ..usage import usage_data

INTERRUPTED = "interrupted"
"""This key of a reply's `response_metadata` marks the text that was kept from a stream that broke off."""
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,(.*)", re.DOTALL)
_TEXT_FIELDS = {"text": "text", "reasoning": "reasoning", "thinking": "reasoning"}
_ATTACHMENTS = {"image": "image", "image_url": "image", "file": "file", "document": "file", "audio": "file"}


class EventForm(NamedTuple):
    """A message in the form of an ordinary event, which is what the history, search and the inspector see."""

    type: str
    data: Mapping[str, Any]

    @property
    def content(self) -> Any:
        return self.data["content"]

    @property
    def text(self) -> str:
        return "".join([block["text"] for block in self.content if block["type"] == "text"])

    def is_same_message(self, other: "EventForm") -> bool:
        """Return whether both are the same message. Either may be as stored, with hashes for attachments."""
        return _comparable(self) == _comparable(other)

    def in_history(self, provider_data: object = None) -> dict[str, Any]:
        """Return the message as a `history/replace` event holds it."""
        return as_replacement(self.type, {**self.data, "providerData": provider_data})

    @classmethod
    def from_history(cls, message: Mapping[str, Any]) -> "EventForm":
        """Return the form of a message that a `history/replace` event holds."""
        first = message["content"][0] if message["content"] else {}
        if first.get("type") != "tool-result":
            return cls(f"{message['role']}/message", message)
        return cls(
            "tool/result", {"callId": first["toolCallId"], "content": first["content"], "isError": first["isError"]}
        )


class Spent(NamedTuple):
    """The tokens of one model call. `counts` holds the fields of its `usage`, sorted."""

    counts: tuple[tuple[str, int], ...]
    model: str

    @classmethod
    def of(cls, form: EventForm) -> "Spent | None":
        """Return what a message cost, or None if it does not say."""
        usage = form.data.get("usage")
        return cls(tuple(sorted(usage.items())), form.data.get("model") or "unknown") if usage else None


def _comparable(form: EventForm) -> object:
    blocks = [
        sha256(base64.b64decode(block["data"])).hexdigest() if "data" in block else block.get("blob", block)
        for block in form.content
    ]
    return form.type, form.data.get("callId"), form.data.get("isError"), blocks


def form_of(message: BaseMessage) -> EventForm:
    parts = message.content if isinstance(message.content, list) else [message.content]
    content = [block for block in map(_block, parts) if block is not None]
    if isinstance(message, ToolMessage):
        is_error = message.status == "error"
        return EventForm("tool/result", {"callId": str(message.tool_call_id), "content": content, "isError": is_error})
    if isinstance(message, AIMessage):
        return EventForm("assistant/message", _reply(message, content))
    if isinstance(message, SystemMessage):
        return EventForm("system/message", {"content": content})
    role = getattr(message, "role", None)
    return EventForm(f"{role if role in ('assistant', 'system') else 'user'}/message", {"content": content})


def _reply(message: AIMessage, content: list[dict[str, Any]]) -> dict[str, Any]:
    if isinstance(thought := message.additional_kwargs.get("reasoning_content"), str) and thought:
        content.insert(0, {"type": "reasoning", "text": thought})
    data: dict[str, Any] = {"content": content + [_call(call) for call in message.tool_calls]}
    details = message.response_metadata
    names = {"model": details.get("model_name") or details.get("model"), "provider": details.get("model_provider")}
    data |= {field: name for field, name in names.items() if type(name) is str}
    if details.get(INTERRUPTED) is True:
        data["interrupted"] = True
    if message.usage_metadata:
        data["usage"] = _usage(message.usage_metadata)
    return data


def _call(call: Mapping[str, Any]) -> dict[str, str]:
    arguments = json.dumps(call.get("args"), ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True)
    return {"type": "tool-call", "id": str(call.get("id") or ""), "name": str(call.get("name")), "arguments": arguments}


def _usage(usage: Mapping[str, Any]) -> dict[str, int]:
    inputs, outputs = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
    counts = {
        "total_input": usage.get("input_tokens"),
        "output": usage.get("output_tokens"),
        "read": inputs.get("cache_read"),
        "written": inputs.get("cache_creation"),
        "reasoning": outputs.get("reasoning"),
    }
    return usage_data(**{name: count if type(count) is int else 0 for name, count in counts.items()})


def _block(part: object) -> dict[str, Any] | None:
    """Return the content block for a part, or None if only its provider understands it.

    Such a part is kept with the rest of the message.
    """
    if isinstance(part, str):
        return {"type": "text", "text": str(part)} if part else None
    if not isinstance(part, dict) or type(kind := part.get("type")) is not str:
        return None
    if kind in _TEXT_FIELDS and type(part.get(kind)) is str:
        return {"type": _TEXT_FIELDS[kind], "text": part[kind]}
    return _attachment(_ATTACHMENTS[kind], part) if kind in _ATTACHMENTS else None


def _attachment(kind: str, part: dict[str, Any]) -> dict[str, Any] | None:
    """Return the block for an image or a file, given in LangChain's format, OpenAI's or Anthropic's."""
    inner = part.get("image_url") or part.get("source") or part.get("file") or part
    fields = {"url": inner} if isinstance(inner, str) else inner if isinstance(inner, dict) else {}

    def first(*names: str) -> str | None:
        return next((fields[name] for name in names if type(fields.get(name)) is str), None)

    url, encoded, media_type = first("url", "file_data"), first("base64", "data"), first("mime_type", "media_type")
    if url and (inline := _DATA_URL.fullmatch(url)):
        url, (media_type, encoded) = None, inline.groups()
    if encoded and "text" not in (fields.get("type"), fields.get("source_type")):
        with suppress(ValueError):
            base64.b64decode(encoded, validate=True)
            return {"type": kind, "mediaType": media_type, "data": encoded}
    return {"type": kind, "url": url} if url else None
