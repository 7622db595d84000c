"""This module drops the reasoning signatures that a change to earlier events has made invalid.

A provider refuses a signature once the messages before it have changed. A signature is also an encrypted copy of
the model's reasoning, which may quote the text that was removed.
"""

from typing import Any

from msgspec.structs import replace

from .events import Event
from .values import FrozenDict, FrozenList

GATEWAY_SIGNATURES = (
    "reasoning_details",
    "extra_content",
    "thought_signature",
    "thinking_blocks",
    "provider_specific_fields",
    "reasoning_opaque",
    "encrypted_content",
)
"""Compatible servers add signatures to a Chat Completions message or call in these fields."""
ON_ANY_BLOCK = frozenset(GATEWAY_SIGNATURES) - {"encrypted_content"}
_ON_REASONING = ON_ANY_BLOCK | {"signature", "data", "encrypted_content"}


def unsigned(event: Event[Any]) -> Event[Any]:
    """Return `event` without the signatures or encrypted reasoning in its messages' blocks."""
    if event.type == "assistant/message":
        return replace(event, data=_unsigned_message(event.data))
    if event.type == "history/replace":
        messages = FrozenList(map(_unsigned_message, event.data["messages"]))
        return replace(event, data=event.data | {"messages": messages})
    return event


def _unsigned_message(message: Any) -> Any:
    return message | {"content": FrozenList(map(_unsigned_block, message["content"]))}


def _unsigned_block(block: Any) -> Any:
    """Return a block without the signatures in its `providerData`, at the top level or under a provider's name."""
    held = block.get("providerData")
    if not isinstance(held, dict):
        return block
    voided = _ON_REASONING if block["type"] == "reasoning" else ON_ANY_BLOCK
    kept = {provider: _without(data, voided) for provider, data in held.items() if provider not in voided}
    return block | {"providerData": FrozenDict(kept)}


def _without(data: Any, voided: frozenset[str]) -> Any:
    """Return a provider's data without those fields, also in the `provider_data` that the Agents SDK adds to it."""
    if not isinstance(data, dict):
        return data
    kept = {name: value for name, value in data.items() if name not in voided}
    if "provider_data" in kept:
        kept["provider_data"] = _without(kept["provider_data"], voided)
    return FrozenDict(kept)
