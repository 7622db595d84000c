"""This module defines messages, and derives the message that each event gives the model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, get_args

import msgspec
from msgspec.structs import astuple

from .blocks import Block, ProviderData, Text, ToolCall, ToolResult, as_blocks, text_of
from .errors import InvalidInput
from .event_types import MESSAGE_TYPES, Role
from .events import Event
from .values import to_json

Origin: TypeAlias = Literal["steering", "context", "summary"]
Kind: TypeAlias = Literal["prompt", "reply", "result", "system", Origin]


class Message(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """A message is one item of the history. `seq` is that of the event which put it there."""

    role: Role
    content: tuple[Block, ...]
    seq: int
    provider_data: ProviderData | None = None
    interrupted: bool = False
    origin: ClassVar[Origin | None] = None

    @property
    def kind(self) -> Kind:
        """What the message is to a person. Results, steering, context and summaries all have the user's role."""
        if self.role != "user":
            return "reply" if self.role == "assistant" else "system"
        return self.origin or ("result" if self.tool_results else "prompt")

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([block for block in self.content if isinstance(block, ToolCall)])

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        return tuple([block for block in self.content if isinstance(block, ToolResult)])


class _WithOrigin(Message, frozen=True, eq=False):
    """A message that has the user's role, and is neither a prompt nor a result. Its class says which kind it is.

    A field would do that too, but would change the JSON that programs already read, and slow the decoding of a history.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and astuple(self) == astuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(Message(*astuple(self)))


class _Steering(_WithOrigin, frozen=True):
    origin: ClassVar[Origin | None] = "steering"


class _Context(_WithOrigin, frozen=True):
    origin: ClassVar[Origin | None] = "context"


class _Summary(_WithOrigin, frozen=True):
    origin: ClassVar[Origin | None] = "summary"


CLASS_BY_ORIGIN: dict[Origin | None, type[Message]] = {
    each.origin: each for each in (Message, _Steering, _Context, _Summary)
}


def message_of(event: Event[Any]) -> Message | None:
    """Return the message that an event appends, or None for an empty reply or an event of another kind."""
    if event.type not in MESSAGE_TYPES:
        return None
    data, origin = event.data, event.type.partition("/")[0]
    content, provider_data = as_blocks(data["content"]), data.get("providerData")
    if origin == "tool":
        return Message(
            "user", (ToolResult(data["callId"], content, data.get("isError", False), provider_data),), event.seq
        )
    if origin == "assistant":
        if not content and provider_data is None:
            return None
        return Message("assistant", content, event.seq, provider_data, data.get("interrupted", False))
    if origin == "system":
        return Message("system", content, event.seq, provider_data)
    source = data["source"]["kind"] if "source" in data else "user"
    if origin == "user":
        return CLASS_BY_ORIGIN[origin_of_source(source)]("user", content, event.seq, provider_data)
    tag: Origin = "steering" if origin == "steering" else "context"
    return CLASS_BY_ORIGIN[tag]("user", _enveloped(tag, content, source), event.seq, provider_data)


def origin_of_source(source: str) -> Origin | None:
    """Return the origin of a `user/message` from the kind of its source, since other agents inject text that way."""
    if source == "user":
        return None
    return "summary" if source == "compaction" else "context"


def as_replacement(event_type: str, data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the message that an event would append, in the JSON form that `Session.replace` takes.

    The content's blocks are kept as they are given, so they may still hold an attachment's bytes.
    """
    if event_type not in MESSAGE_TYPES:
        raise InvalidInput(f"a {event_type!r} event holds no message. Use one of {', '.join(sorted(MESSAGE_TYPES))}.")
    origin, content = event_type.partition("/")[0], data["content"]
    kept = {name: data[name] for name in ("source", "interrupted", "providerData") if data.get(name) is not None}
    if origin == "tool":
        result = {"toolCallId": data["callId"], "content": content, "isError": data.get("isError", False)}
        return {"role": "user", "content": [{"type": "tool-result", **result, **kept}]}
    if origin in ("context", "steering"):
        blocks = [content] if isinstance(content, str) else content
        opening, closing = envelope(origin, data["source"]["kind"] if "source" in data else "user")
        content = [opening, *map(escaped, blocks), closing]
    return {"role": origin if origin in ("system", "assistant") else "user", "content": content, **kept}


def user_entries(blocks: Sequence[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Return the type and data of each event that logs a user's message.

    Each tool result in the message becomes an event of its own, and these come first.
    """
    entries = []
    for block in blocks:
        if block["type"] == "tool-result":
            data = {name: value for name, value in block.items() if name not in ("type", "toolCallId")}
            entries.append(("tool/result", {"callId": block["toolCallId"], **data}))
    rest = [block for block in blocks if block["type"] != "tool-result"]
    if rest:
        entries.append(("user/message", {"content": rest, "source": {"kind": "user"}}))
    return entries


def replacements_of(event: Event[Any]) -> list[Message]:
    """Return the messages that a `history/replace` event puts into the history. Other events give none."""
    if event.type != "history/replace":
        return []
    messages = []
    for given in event.data["messages"]:
        content, interrupted = as_blocks(given["content"]), given.get("interrupted", False)
        build = CLASS_BY_ORIGIN[_origin_of_replacement(given, content, event.data.get("reason"))]
        messages.append(build(given["role"], content, event.seq, given.get("providerData"), interrupted))
    return messages


def _origin_of_replacement(given: Mapping[str, Any], content: tuple[Block, ...], reason: object) -> Origin | None:
    """Return the origin that an edit gave a message, or else the one that its envelope or the edit's reason shows."""
    if given["role"] != "user" or any(isinstance(block, ToolResult) for block in content):
        return None
    stated: Origin | None = given.get("origin")
    if stated in get_args(Origin):
        return stated
    if len(content) > 1 and isinstance(first := content[0], Text) and isinstance(last := content[-1], Text):
        for tag in ("steering", "context"):
            if first.text.startswith(f"<{tag} source=") and last.text == f"</{tag}>":
                return tag
    if reason == "compaction":
        return "summary"
    source = given.get("source")
    return origin_of_source(source.get("kind", "user")) if isinstance(source, Mapping) else None


# This matches a `<` that starts an envelope's tag, or that could once the next block is joined on.
_TAG = re.compile(r"<(?=[\s/]*+(?:context|steering|(?:[cs][a-z]{0,6})?\Z))", re.IGNORECASE)


def _enveloped(tag: str, content: tuple[Block, ...], source: str) -> tuple[Block, ...]:
    """Return `content` inside an envelope: a pair of tags that tell the model where it came from."""
    opening, closing = envelope(tag, source)
    return (Text(opening), *map(escaped, content), Text(closing))


def envelope(tag: str, source: str) -> tuple[str, str]:
    """Return an envelope's opening and closing tags. `source` is quoted so that it cannot end the tag."""
    quoted = to_json(source).decode().replace("<", "\\u003c").replace(">", "\\u003e")
    return f"<{tag} source={quoted}>", f"</{tag}>"


def escaped(block: Any) -> Any:
    """Return a block, typed or as JSON, with its text escaped so that it can neither open nor close an envelope."""
    if isinstance(block, str):
        return _TAG.sub("&lt;", block)
    if isinstance(block, Text):
        return msgspec.structs.replace(block, text=escaped(block.text))
    if isinstance(block, dict) and block.get("type") == "text":
        return {**block, "text": escaped(block["text"])}
    return block
