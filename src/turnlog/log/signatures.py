"""Dropping the signatures that a change to earlier events has voided.

A provider refuses one whose context has changed. It is also an encrypted copy of the model's reasoning,
which may quote what was taken out.
"""

from typing import Any

from msgspec.structs import replace

from .events import Event
from .values import FrozenDict, FrozenList
from .vocabulary import HISTORY_TYPES

SIGNED_OVER = HISTORY_TYPES | {"request/header"}
"""The events that a model sees."""
_ON_ANY_BLOCK = frozenset(["thought_signature"])
_ON_REASONING = _ON_ANY_BLOCK | {"signature", "data", "encrypted_content"}


def unsigned(event: Event[Any]) -> Event[Any]:
    if event.type == "assistant/message":
        return replace(event, data=_message(event.data))
    if event.type == "history/replace":
        return replace(event, data=event.data | {"messages": FrozenList(map(_message, event.data["messages"]))})
    return event


def _message(message: Any) -> Any:
    return message | {"content": FrozenList(map(_block, message["content"]))}


def _block(block: Any) -> Any:
    held = block.get("providerData")
    if not isinstance(held, dict):
        return block
    voided = _ON_REASONING if block["type"] == "reasoning" else _ON_ANY_BLOCK
    kept = {
        provider: FrozenDict({k: v for k, v in data.items() if k not in voided}) if isinstance(data, dict) else data
        for provider, data in held.items()
        if provider not in voided
    }
    return block | {"providerData": FrozenDict(kept)}
