"""What the log says of a model call, in the words of OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...log.blocks import Block, Reasoning, Text, ToolCall, ToolResult
from ...log.messages import Message
from ...log.spending import Tokens
from ...log.values import to_json

LONGEST_TEXT = 16_384
"""A longer text is cut to this many characters."""
MOST_CONTENT = 262_144
"""A list of messages keeps only the newest that fit in about this many bytes."""

_PROVIDERS = {"openai-chat": "openai", "openai-responses": "openai", "gemini": "gcp.gen_ai"}
_FINISHES = {"tool-calls": "tool_call", "max-tokens": "length", "refusal": "content_filter"}
_SETTINGS = {
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "seed": "seed",
}


def call_attributes(provider: str | None, requested_model: str | None, model: str | None) -> dict[str, Any]:
    """Return the attributes that say which API and which model were called."""
    attributes = {
        "gen_ai.operation.name": "generate_content" if provider == "gemini" else "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if provider else "unknown",
        "gen_ai.request.model": requested_model or model,
        "gen_ai.response.model": model,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def setting_attributes(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes for a request's settings. Only numbers are taken, since anything else may be content."""
    return {
        f"gen_ai.request.{_SETTINGS[name]}": value
        for name, value in settings.items()
        if name in _SETTINGS and type(value) in (int, float)
    }


def finish_attributes(finish: str | None) -> dict[str, Any]:
    return {"gen_ai.response.finish_reasons": [_FINISHES.get(finish, finish)]} if finish else {}


def all_input_tokens(tokens: Tokens) -> int:
    """Return the input tokens as the conventions count them, which is with those that were cached."""
    return tokens.input_tokens + tokens.cache_read_tokens + tokens.cache_write_tokens


def usage_attributes(tokens: Tokens) -> dict[str, Any]:
    """Return the attributes for a call's tokens. There are none if it reported no usage."""
    if not tokens.total:
        return {}
    parts = {
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": tokens.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": tokens.reasoning_tokens,
    }
    totals = {"gen_ai.usage.input_tokens": all_input_tokens(tokens), "gen_ai.usage.output_tokens": tokens.output_tokens}
    return totals | {name: count for name, count in parts.items() if count}


def messages_json(messages: Sequence[Message]) -> str:
    """Return messages in the conventions' JSON form."""
    kept: list[bytes] = []
    size = 0
    for message in reversed(messages):
        role = "tool" if message.kind == "result" else message.role
        written = to_json({"role": role, "parts": [_part(block) for block in message.content]})
        size += len(written)
        if kept and size > MOST_CONTENT:
            break
        kept.append(written)
    return f"[{b','.join(reversed(kept)).decode()}]"


def instructions_json(system: str | Sequence[Mapping[str, Any]]) -> str:
    """Return a request's system prompt, which is text or a list of text blocks, in the conventions' JSON form."""
    texts = [system] if isinstance(system, str) else [block["text"] for block in system]
    return to_json([_part(Text(text)) for text in texts]).decode()


def result_text(blocks: Sequence[Block]) -> str:
    """Return a tool's result as text, in which anything but text is only named."""
    return shortened("\n".join(block.text if isinstance(block, Text) else f"[{block.type}]" for block in blocks))


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"


def _part(block: Block) -> dict[str, Any]:
    """Return a block as a part of a message. Of an attachment, only the type is given."""
    if isinstance(block, Text | Reasoning):
        return {"type": block.type, "content": shortened(block.text)}
    if isinstance(block, ToolCall):
        return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": shortened(block.arguments)}
    if isinstance(block, ToolResult):
        return {"type": "tool_call_response", "id": block.tool_call_id, "response": result_text(block.content)}
    return {"type": block.type}
