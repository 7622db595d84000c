"""The SDK's items as ordinary events, and items for the events that the SDK did not write."""

import binascii
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...log.blocks import File, Image, ToolResult
from ...log.errors import InvalidInput
from ...log.events import Event
from ...log.messages import Message
from ...providers.encoder import Call, Origin
from ...providers.openai_responses import incoming
from ...providers.openai_responses.outgoing import ResponsesEncoder
from ..lossless import pack

ITEMS = "agentsItems"
"""The field of a message's data that holds its items, packed against its content."""

NATIVE_CALLS = frozenset(["computer_call", "local_shell_call", "shell_call", "apply_patch_call"])
"""The calls of local tools that are not functions. Each is shown as a call named for its type."""


class Group(NamedTuple):
    """The items that one event holds."""

    type: str
    data: dict[str, Any]
    items: list[Any]

    def packed(self) -> dict[str, Any]:
        return self.data | {ITEMS: pack(self.items, self.data["content"], other=_as_json)}


def groups_of(items: Sequence[Any]) -> list[Group]:
    """Consecutive items from the model are one reply."""
    groups: list[Group] = []
    for item in items:
        event_type, data = _event_of(_plain(item))
        if event_type == "assistant/message" and groups and groups[-1].type == event_type:
            groups[-1].data["content"] += data["content"]
            groups[-1].items.append(item)
        else:
            groups.append(Group(event_type, data, [item]))
    return groups


def items_of(message: Message, call_types: Mapping[str, str], blob: Callable[[str], bytes]) -> list[Any]:
    """`call_types` has the calls that were not to functions."""
    encoder = ResponsesEncoder({})
    encoder.origin = Origin(blob)
    if message.role == "system":
        return [{"role": "system", "content": message.text}]
    if message.role == "assistant":
        unknown = ToolResult("", (), False)
        return encoder.assistant(message, [Call(call.id, call.name, call, unknown) for call in message.tool_calls])
    items = []
    for result in message.tool_results:
        kind, said = call_types.get(result.tool_call_id, "function_call"), encoder.user(result.content)
        output = said[0]["content"] if said else ""
        if kind in NATIVE_CALLS:
            # Their outputs cannot say this. The SDK leaves an unanswered call out of its request.
            items.append({"role": "user", "content": f"About your last {kind}: {encoder.output(result)[0]}"})
        else:
            items.append({"type": f"{kind}_output", "call_id": result.tool_call_id, "output": output})
    return items + encoder.user([block for block in message.content if not isinstance(block, ToolResult)])


def field(item: Any, name: str) -> str:
    """A string field of what may be anything, or else an empty string."""
    value = item.get(name) if isinstance(item, dict) else None
    return value if isinstance(value, str) else ""


def is_output(item: Any) -> bool:
    return field(item, "type").endswith("_output") and bool(field(item, "call_id"))


def without_orphans(items: list[Any]) -> list[Any]:
    """Less each answer whose call or request is not among them."""
    seen: set[str] = set()
    kept = []
    for item in items:
        answers = field(item, "call_id") if is_output(item) else field(item, "approval_request_id")
        if not answers:
            seen.add(field(item, "call_id") or field(item, "id"))
        if not answers or answers in seen or field(item, "type") == "mcp_call":
            kept.append(item)
    return kept


def _event_of(item: Any) -> tuple[str, dict[str, Any]]:
    kind, call_id = field(item, "type"), field(item, "call_id")
    if kind in NATIVE_CALLS and call_id:
        arguments = json.dumps(item.get("action") or item.get("operation") or {}, ensure_ascii=False)
        return "assistant/message", {
            "content": [{"type": "tool-call", "id": call_id, "name": kind, "arguments": arguments}]
        }
    if kind.removesuffix("_output") in NATIVE_CALLS and call_id:
        output = item.get("output")
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        return "tool/result", {"callId": call_id, "content": [{"type": "text", "text": text}]}
    try:
        ((event_type, data),) = incoming.events_of(item)
        _check(event_type, data)
    except (KeyError, TypeError, ValueError, AttributeError):
        return "assistant/message", {"content": [_native(item)]}
    if event_type == "assistant/message" and not data["content"]:
        data["content"] = [_native(item)]  # An empty reply would be no part of the history, and could not be edited.
    return event_type, data


def _check(event_type: str, data: dict[str, Any]) -> None:
    """Raises `ValueError` for what looks like a message, but `append` would refuse as one."""
    for block in Event[Any](event_type, 0, 0, data).payload.content:
        if isinstance(block, Image | File) and block.data is not None:
            binascii.a2b_base64(block.data, strict_mode=True)


def _native(item: Any) -> dict[str, Any]:
    return {"type": "native", "providerData": {"openai-agents": item}}


def _plain(item: Any) -> Any:
    """A copy to show, in JSON's types. The exact item is stored beside it."""
    try:
        return json.loads(json.dumps(item, skipkeys=True, default=_unshown), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"an item cannot be stored: {error}.") from None


def _unshown(value: object) -> str:
    return f"({type(value).__name__})"


def _as_json(value: Any) -> Any:
    """Subclasses and enums become what the SDK's own stores make of them."""
    try:
        return json.loads(json.dumps(value))
    except TypeError as error:
        raise InvalidInput(f"an item cannot be stored: {error}. Convert it first.") from None
