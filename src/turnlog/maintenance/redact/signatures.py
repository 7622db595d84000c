"""Drops the reasoning signatures that a redaction has made invalid from the adapters' own copies of a message.

As with the layouts, this is not beside each adapter, because redaction must work where no framework is installed.
"""

from base64 import urlsafe_b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import filterfalse
from operator import getitem
from typing import Any

from msgspec.structs import replace

from ...log.event_types import HISTORY_TYPES
from ...log.events import Event
from ...log.signatures import ON_ANY_BLOCK, unsigned
from ...log.values import FrozenDict, FrozenList
from .layouts import EVENTS, MESSAGE_EVENTS, VALUE_EVENTS

SIGNED_OVER = HISTORY_TYPES | {"request/header", *EVENTS, *MESSAGE_EVENTS, *VALUE_EVENTS}
"""A model may see the events of these types, so changing one makes every later signature invalid.

The adapters' own events count, since they hold instructions, a sub-agent's messages, and state that prompts quote.
"""
_ADK_CONTENTS = (("content",), ("actions", "compaction", "compacted_content"))
_ADK_NO_SIGNATURE = urlsafe_b64encode(b"skip_thought_signature_validator").decode()
"""Gemini takes this in place of a call's signature. It is in the form that ADK's JSON gives to bytes."""
_ON_LANGCHAIN_MESSAGE = ON_ANY_BLOCK | {"__gemini_function_call_thought_signatures__"}
_LANGCHAIN_ID_FIELDS = {
    **dict.fromkeys(["reasoning", "text", "refusal", "function_call", "custom_tool_call"], "id"),
    "tool_call": "item_id",
}
"""These blocks can go back to OpenAI without their item's id, which is this field of the block or of its `extras`."""
_PYDANTIC_WITHOUT_IDS = frozenset(["thinking", "text", "tool-call"])
_AGENTS_HOSTED = frozenset(["web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"])
"""No other item answers these, so they can go with the reasoning. The reply's own blocks still hold them."""
_AGENTS_CALLS = frozenset(["function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call"])
_AGENTS_WITHOUT_IDS = _AGENTS_HOSTED | _AGENTS_CALLS | {"reasoning", "message", "tool_search_output"}


def without_signatures(event: Event[Any]) -> Event[Any]:
    """Return `event` without signatures or encrypted reasoning, including those in an adapter's own data."""
    event = unsigned(event)
    data = event.data
    if event.type == "pydantic-ai/entry":
        data = _with_list(data, ("message", "parts"), _pydantic_parts)
    if event.type in ("assistant/message", "history/replace", "langgraph/message"):
        data = _changed_at(data, ("langgraph", "value"), _langgraph_item)
    if event.type == "assistant/message":
        data = _agents_message(data)
    if event.type == "history/replace":
        data = _with_list(data, ["messages"], lambda messages: map(_agents_message, messages))
    if event.type in ("assistant/message", "google-adk/event"):
        for path in _ADK_CONTENTS:
            data = _with_list(data, ("adk", "event", *path, "parts"), _adk_parts)
    if event.type == "claude-agent-sdk/entries":
        data = _with_list(data, ["claudeEntries"], lambda entries: map(_claude_entry, entries))
    return event if data is event.data else replace(event, data=data)


def _is_openai_reasoning(item: Any) -> bool:
    """Return whether a block, a part or an item has the id of one of OpenAI's reasoning items.

    OpenAI finds its own copy of the reasoning by that id, and refuses the ids of the reply's other items without it.
    So all of them go, unless the reply has an item that must stay and cannot do without its id.
    """
    return isinstance(item, dict) and str(item.get("id")).startswith("rs_")


def _pydantic_parts(parts: Sequence[Any]) -> Iterator[Any]:
    """Yield Pydantic AI's parts without their signatures. It then sends their thinking as plain text."""
    can_drop_ids = all(part.get("part_kind") in _PYDANTIC_WITHOUT_IDS for part in parts)
    drops_ids = can_drop_ids and any(map(_is_openai_reasoning, parts))
    for part in parts:
        cleared: dict[str, None] = {"id": None} if drops_ids else {}
        if part.get("part_kind") == "thinking" and part.get("signature"):
            cleared["signature"] = None
            if "format" in (part.get("provider_details") or ()):  # A gateway's details stand for signed reasoning.
                cleared["provider_details"] = None
        yield _without(part | cleared, ["provider_details"], ON_ANY_BLOCK)


def _agents_message(message: Any) -> Any:
    return _with_list(message, ["agentsItems"], lambda items: _agents_items(items, message["content"]))


def _agents_items(items: Sequence[Any], content: Sequence[Any]) -> Iterator[Any]:
    """Yield the Agents SDK's items without their signatures. They are packed against `content`.

    Another provider's signed reasoning is dropped whole, since the SDK would send it to Anthropic with no signature.
    """
    heads = [{name: _unpacked(item, name, content) for name in ("type", "id")} for item in items]
    drops_ids = any(map(_is_openai_reasoning, heads)) and all(head["type"] in _AGENTS_WITHOUT_IDS for head in heads)
    for item, head in zip(items, heads, strict=True):
        if drops_ids and head["type"] in _AGENTS_HOSTED:
            continue
        if head["type"] != "reasoning":
            yield _without(_without(item, [], ["id"] if drops_ids else []), ["provider_data"], ON_ANY_BLOCK)
        elif _is_openai_reasoning(head):
            if not drops_ids:
                yield _without(item, [], ["encrypted_content"])
        elif not item.get("encrypted_content") and ON_ANY_BLOCK.isdisjoint(item.get("provider_data") or ()):
            yield item


def _unpacked(item: Any, name: str, content: Sequence[Any]) -> str:
    """Return a packed item's text field, or "" if it has none. A long text, such as an id, is stored in `content`."""
    value = item.get(name) if isinstance(item, dict) else None
    if isinstance(value, dict):
        with suppress(LookupError, TypeError):
            block = content[value["$"]]
            value = reduce(getitem, value["of"], block["providerData"]) if "of" in value else block["text"]
    return value if isinstance(value, str) else ""


def _adk_parts(parts: Iterable[Any]) -> Iterator[Any]:
    """Yield ADK's parts without their signatures.

    Signed thinking is dropped whole, since ADK would send it to Anthropic with an empty signature. A call gets a
    placeholder, since Gemini refuses a turn in progress whose call has no signature.
    """
    for part in parts:
        if not isinstance(part, dict) or "thought_signature" not in part:
            yield part
        elif "function_call" in part:
            yield FrozenDict(part, thought_signature=_ADK_NO_SIGNATURE)
        elif not part.get("thought") and len(part) > 1:
            yield FrozenDict({name: value for name, value in part.items() if name != "thought_signature"})


def _claude_entry(entry: Any) -> Any:
    """Return an entry that has no message event, such as a reply that the CLI wrote again, without its thinking."""
    return _with_list(entry, ["message", "content"], lambda blocks: filterfalse(_is_signed_thinking, blocks))


def _langgraph_item(value: Any) -> Any:
    """Return a stored LangGraph message without its signatures, in whichever form the graph gave it."""
    match value:
        case [role, content]:
            return FrozenList([role, _with_list(content, [], _langchain_blocks)])
        case {"$": "other", "of": [{"msgpackExt": [code, [module, name, fields, *rest]]}]}:
            # A subclass, or a message with extra fields, is as LangGraph's serializer stores it.
            stored = FrozenList([module, name, _langchain_message(fields), *rest])
            return value | {"of": FrozenList([FrozenDict(msgpackExt=FrozenList([code, stored]))])}
    return _langchain_message(value)


def _langchain_message(message: Any) -> Any:
    """Return the fields of a LangChain message without its signatures. It may have been given as a plain dict."""
    if not isinstance(message, dict):
        return message
    extra = message.get("additional_kwargs")
    if isinstance(extra, dict) and _is_openai_reasoning(extra.get("reasoning")) and "tool_outputs" not in extra:
        # This is `output_version="v0"`. With the response's id, LangChain would send the message's id as an item's.
        message = _without(message, ["additional_kwargs"], ["reasoning", "__openai_function_call_ids__"])
        message = _without(message, ["response_metadata"], ["id"])
    message = _without(message, ["additional_kwargs", "reasoning"], ["encrypted_content"])
    message = _without(message, ["additional_kwargs"], _ON_LANGCHAIN_MESSAGE)
    return _with_list(_without(message, [], _ON_LANGCHAIN_MESSAGE), ["content"], _langchain_blocks)


def _langchain_blocks(blocks: Sequence[Any]) -> Iterator[Any]:
    """Yield LangChain's blocks without their signatures."""
    kinds = [str(block.get("type")) if isinstance(block, dict) else "text" for block in blocks]
    drops_ids = any(map(_is_openai_reasoning, blocks)) and all(kind in _LANGCHAIN_ID_FIELDS for kind in kinds)
    for block, kind in zip(blocks, kinds, strict=True):
        if _is_signed_thinking(block) or (drops_ids and kind == "reasoning"):
            continue
        names = ["signature", "thought_signature"]
        if kind == "reasoning":
            names.append("encrypted_content")
        if drops_ids:
            names.append(_LANGCHAIN_ID_FIELDS[kind])
        yield _without(_without(block, [], names), ["extras"], names)


def _is_signed_thinking(block: Any) -> bool:
    """Return whether a block of LangChain's or Anthropic's is signed thinking, or only a signature.

    LangChain sends such a block to Anthropic as it is, so the whole block must be dropped.
    """
    if not isinstance(block, dict):
        return False
    if block.get("type") == "non_standard":
        return _is_signed_thinking(block.get("value"))
    holders = block, block.get("extras"), block.get("reasoning_content")  # The last is Bedrock's.
    fields = {name for holder in holders if isinstance(holder, dict) for name in holder}
    is_thinking = block.get("type") in ("reasoning", "reasoning_content") or "thinking" in block
    is_signed = not fields.isdisjoint(["signature", "redacted_content"])
    return block.get("type") in ("redacted_thinking", "function_call_signature") or (is_thinking and is_signed)


def _changed_at(data: Any, path: Sequence[str], change: Callable[[Any], Any]) -> Any:
    """Return `data` with the value at `path` passed through `change`, if there is such a value."""
    if not path:
        return change(data)
    if not isinstance(data, FrozenDict) or path[0] not in data:
        return data
    return data | {path[0]: _changed_at(data[path[0]], path[1:], change)}


def _with_list(data: Any, path: Sequence[str], change: Callable[[Any], Iterable[Any]]) -> Any:
    """Return `data` with the list at `path` passed through `change`, if there is such a list."""
    return _changed_at(data, path, lambda found: FrozenList(change(found)) if isinstance(found, tuple) else found)


def _without(data: Any, path: Sequence[str], names: Collection[str]) -> Any:
    """Return `data` without those fields of the object at `path`, if there is such an object."""

    def rest(found: Any) -> Any:
        if not isinstance(found, dict):
            return found
        return FrozenDict({name: value for name, value in found.items() if name not in names})

    return _changed_at(data, path, rest)
