"""What turnlog changed in a history to make a request that its API accepts. This is worked out only when asked for."""

from collections.abc import Iterator
from typing import Any

from ..log.blocks import Reasoning, ToolCall, ToolResult
from ..log.messages import Message
from .budget import within
from .native import Json, json_object
from .omissions import Omission

_COMPARED = 40


def corrections_of(header: Json, history: list[Message], request: Json) -> list[Omission]:
    """Return the changes that show by comparing `history` with `request`. An encoder reports the others itself."""
    options = header.get("options") or {}
    kept = within(history, options.get("keepTokens"), options.get("keepMessages"), [])
    seqs, sent = {message.seq for message in kept}, {text[:_COMPARED] for text in _texts_in(request)}
    found = [Omission(m.seq, "a message was left out to fit the budget") for m in history if m.seq not in seqs]
    asked: set[str] = set()
    waiting: set[str] = set()
    """These calls have been followed by nothing but results."""
    for message in kept:
        if not message.tool_results:
            waiting = {call.id for call in message.tool_calls}
            asked |= waiting
        for block in message.content:
            if (
                isinstance(block, ToolCall)
                and json_object(block.arguments) is None
                and block.arguments[:_COMPARED] not in sent
            ):
                found.append(Omission(message.seq, "a call's arguments were made into a JSON object"))
            elif isinstance(block, ToolResult) and block.tool_call_id in asked and block.tool_call_id not in waiting:
                found.append(Omission(message.seq, "a late result was moved up to its call"))
            elif isinstance(block, Reasoning) and block.text and not _is_sent(block.text, sent):
                found.append(Omission(message.seq, "reasoning was left out, as this API would not take it back"))
    return found


def _is_sent(reasoning: str, sent: set[str]) -> bool:
    """Return whether a request has this reasoning, whole or as the paragraphs that it was joined from."""
    return any(text[:_COMPARED] in sent for text in (reasoning, reasoning.partition("\n\n")[0]))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
