"""Converts the SDK's items to ordinary events, and the events that the SDK did not write to items."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...log.errors import InvalidInput
from ...log.messages import Message
from ...providers import openai_responses
from ..appender import MESSAGE_TYPES
from ..lossless import pack

ITEMS = "agentsItems"
"""The field of a message's data that holds its items, packed against its content."""

NATIVE_CALLS = frozenset(["computer_call", "local_shell_call", "shell_call", "apply_patch_call"])
"""The item types that call a local tool other than a function. Each is logged as a call named for its type."""

_PAIRED_BY_THE_SDK = frozenset(
    ["tool_search_call", "tool_search_output", "mcp_approval_request", "mcp_approval_response"]
)
"""These items are not logged as calls and results, because the SDK accepts none that repair could write for them."""

_ROLES = ("user", "assistant", "system", "developer")
_CALL_FIELDS = {"function_call": ("call_id", "name", "arguments"), "function_call_output": ("call_id", "output")}


class Group(NamedTuple):
    """The items that one event holds."""

    type: str
    data: dict[str, Any]
    items: list[Any]

    def packed(self) -> dict[str, Any]:
        """Return the event's data, with the exact items packed beside its content."""
        return self.data | {ITEMS: pack(self.items, self.data["content"], other=_as_json)}


def groups_of(items: Sequence[Any]) -> list[Group]:
    """Group items into events. Consecutive items from the model make one reply.

    An item with no type or role, such as an encrypted one, gets an event of its own.
    """
    groups: list[Group] = []
    replying = False
    for item in items:
        event_type, data = _event_of(item)
        joins = event_type == "assistant/message" and bool(field(item, "type") or field(item, "role"))
        if joins and replying:
            groups[-1].data["content"] += data["content"]
            groups[-1].items.append(item)
        else:
            groups.append(Group(event_type, data, [item]))
        replying = joins
    return groups


def items_of(message: Message, call_types: Mapping[str, str], blob: Callable[[str], bytes]) -> list[Any]:
    """Convert a message to items. `call_types` gives, by id, the type of each call that was not to a function."""
    items = []
    for item in openai_responses.encode(message, blob):
        kind = call_types.get(item["call_id"]) if is_output(item) else None
        if kind in NATIVE_CALLS:
            # A native call's output cannot hold text like this. The SDK leaves an unanswered call out of its request.
            text = item["output"] if isinstance(item["output"], str) else "(attached)"
            items.append({"role": "user", "content": f"About your last {kind}: {text}"})
        else:
            items.append(item if kind is None else item | {"type": f"{kind}_output"})
    return items


def field(item: Any, name: str) -> str:
    """Return a string field of an item, or an empty string if there is none. The item may be of any type."""
    value = item.get(name) if isinstance(item, dict) else None
    return value if isinstance(value, str) else ""


def is_output(item: Any) -> bool:
    return field(item, "type").endswith("_output") and bool(field(item, "call_id"))


def _event_of(item: Any) -> tuple[str, dict[str, Any]]:
    """Return the type and data of the ordinary event for one item."""
    if _is_only_text(item):  # `parse` would take as long to check it as `append` is about to.
        return openai_responses.events_of(item)[0]
    kind, call_id = field(item, "type"), field(item, "call_id")
    if kind in NATIVE_CALLS and call_id:
        arguments = json.dumps(_plain(item.get("action") or item.get("operation") or {}), ensure_ascii=False)
        return "assistant/message", {
            "content": [{"type": "tool-call", "id": call_id, "name": kind, "arguments": arguments}]
        }
    if kind.removesuffix("_output") in NATIVE_CALLS and call_id:
        return "tool/result", {"callId": call_id, "content": [_native_output(item.get("output"))]}
    with suppress(InvalidInput):
        # An empty reply would be no part of the history, and could not be edited.
        for event in [] if kind in _PAIRED_BY_THE_SDK else openai_responses.parse([item]).events[:1]:
            if event.type in MESSAGE_TYPES and (event.data["content"] or event.type != "assistant/message"):
                return event.type, {**event.data, "content": list(event.data["content"])}
    return "assistant/message", {"content": [{"type": "native", "providerData": {"openai-agents": _plain(item)}}]}


def _is_only_text(item: Any) -> bool:
    """Return whether an item is a well-formed message, function call or output that holds nothing but text."""
    kind = field(item, "type") or "message"
    if kind != "message":
        return kind in _CALL_FIELDS and _is_flat(item) and all(field(item, name) for name in _CALL_FIELDS[kind])
    role = field(item, "role")
    if role == "assistant" and type(parts := item.get("content")) is list:
        are_text = all(_is_flat(part) and part.get("type") == "output_text" and field(part, "text") for part in parts)
        return bool(parts) and are_text and _is_flat(item | {"content": ""})
    return role in _ROLES and _is_flat(item) and bool(field(item, "content"))


def _is_flat(value: Any) -> bool:
    """Return whether a value is a dict of nothing but strings and empty lists."""
    return type(value) is dict and all(
        type(key) is str and (type(item) is str or (type(item) is list and not item)) for key, item in value.items()
    )


def _native_output(output: Any) -> Any:
    """Return the content block for the output of a native tool."""
    if url := field(output, "image_url"):  # A screenshot.
        event_type, data = _event_of({"role": "user", "content": [{"type": "input_image", "image_url": url}]})
        if event_type == "user/message":
            return data["content"][0]
    text = output if isinstance(output, str) else json.dumps(_plain(output), ensure_ascii=False)
    return {"type": "text", "text": text}


def _plain(item: Any) -> Any:
    """Return an approximate copy of an item in JSON's types, for display. The exact item is stored beside it."""
    try:
        return json.loads(json.dumps(item, skipkeys=True, default=_placeholder), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"an item cannot be stored: {error}.") from None


def _placeholder(value: object) -> str:
    return f"({type(value).__name__})"


def _as_json(value: Any) -> Any:
    """Convert a subclass or an enum to the JSON that the SDK's own stores make of it."""
    try:
        return json.loads(json.dumps(value))
    except TypeError as error:
        raise InvalidInput(f"an item cannot be stored: {error}. Convert it first.") from None
