"""This module builds each API's response to a scripted answer, whole and streamed. It shares no code with turnlog."""

import base64
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from . import validators

_numbers = itertools.count(1)


@dataclass
class Answer:
    """An answer scripts one reply. `calls` are (name, arguments) pairs.

    With `stop_after`, the stream ends after that many events, and `drop` cuts the connection there.
    """

    text: str = ""
    calls: Sequence[tuple[str, dict]] = ()
    thinking: str | None = None
    stop_after: int | None = None
    drop: bool = False
    extras: bool = False
    """If this is true, the answer also has what only its API has: a gateway's signature, or a built-in tool's call."""


def _pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


def openai_chat(request, answer):
    calls = [
        {"id": f"call_{next(_numbers)}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for name, args in answer.calls
    ]
    message = {"role": "assistant", "content": answer.text or None}
    deltas = [{"role": "assistant", "content": ""}]
    if answer.thinking is not None:
        message["reasoning_content"] = answer.thinking
        deltas += [{"reasoning_content": piece} for piece in _pieces(answer.thinking) or [""]]
    if answer.extras and answer.thinking:
        entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        signature = {"signature": validators.gateway_signature(request["model"], answer.thinking)}
        message["reasoning_details"] = [entry | {"text": answer.thinking} | signature]
        deltas += [{"reasoning_details": [entry | {"text": letter}]} for letter in answer.thinking]
        deltas.append({"reasoning_details": [entry | signature]})
    deltas += [{"content": piece} for piece in _pieces(answer.text)]
    for index, call in enumerate(calls):
        message["tool_calls"] = calls
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    finish, head = "tool_calls" if calls else "stop", {"id": "chatcmpl-1", "created": 1, "model": request["model"]}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 30}
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [choice | {"index": 0}]} for choice in choices]
    if request.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


BUILT_IN_CALLS = {
    "computer_call": {
        "action": {"type": "click", "button": "left", "x": 1, "y": 2},
        "pending_safety_checks": [{"id": "c"}],
    },
    "local_shell_call": {"action": {"type": "exec", "command": ["ls"], "env": {}}},
    "shell_call": {"action": {"commands": ["ls"]}},
    "apply_patch_call": {"operation": {"type": "delete_file", "path": "a.txt"}},
    "tool_search_call": {"execution": "client", "arguments": {"query": "tides"}},
    "mcp_approval_request": {"server_label": "wiki", "name": "edit", "arguments": "{}"},
}


def built_in_call(kind):
    """Return a Responses item that calls a built-in tool which the client runs."""
    number = next(_numbers)
    ids = {} if kind == "mcp_approval_request" else {"call_id": f"call_{number}", "status": "completed"}
    return {"type": kind, "id": f"item_{number:050}", **ids, **BUILT_IN_CALLS[kind]}


def openai_responses(request, answer, issued=None):
    items, done = [], {"status": "completed"}
    if answer.thinking is not None:
        id, summary = f"rs_{next(_numbers)}", [{"type": "summary_text", "text": answer.thinking}]
        items.append({"type": "reasoning", "id": id, "summary": summary, "encrypted_content": f"sealed+/{id}=="})
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        phase = "commentary" if answer.calls else "final_answer"
        head = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "phase": phase}
        items.append(head | done | {"content": [part]})
    for name, arguments in answer.calls:
        head = {"type": "function_call", "id": f"fc_{next(_numbers)}", "call_id": f"call_{next(_numbers)}"}
        items.append(head | done | {"name": name, "arguments": json.dumps(arguments)})
    if answer.extras:
        items.append(built_in_call(list(BUILT_IN_CALLS)[len(request["input"]) % len(BUILT_IN_CALLS)]))
    if issued is not None and answer.thinking is not None and len(items) > 1:
        issued[items[0]["id"]] = items[0]["encrypted_content"], items[1]["id"]
    usage = {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 30}}
    head = {"id": f"resp_{next(_numbers)}", "object": "response", "model": request["model"]}
    whole = head | {"output": items, "usage": usage} | done
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        empty, kind, text = {
            "reasoning": ({"summary": [], "encrypted_content": "part"}, "reasoning_summary_text", answer.thinking),
            "message": ({"content": []}, "output_text", answer.text),
            "function_call": ({"arguments": ""}, "function_call_arguments", item.get("arguments")),
        }.get(item["type"], ({}, None, ""))
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if item["type"] == "message":
            at["content_index"] = 0
            events.append({"type": "response.content_part.added", **at, "part": item["content"][0] | {"text": ""}})
        events += [{"type": f"response.{kind}.delta", **at, "delta": piece} for piece in _pieces(text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def anthropic(request, answer):
    blocks = []
    if answer.thinking is not None:
        signature = validators.anthropic_signature(request, request["messages"], [], answer.thinking)
        blocks.append({"type": "thinking", "thinking": answer.thinking, "signature": signature})
    blocks += [{"type": "text", "text": answer.text}] if answer.text else []
    blocks += [{"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": n, "input": a} for n, a in answer.calls]
    stop = {"stop_reason": "tool_use" if answer.calls else "end_turn"}
    usage = {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 20}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        kind = block["type"]
        if kind == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(json.dumps(block["input"]))]
        else:
            empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}, {"type": "message_stop"}]
    return head | stop | {"content": blocks, "usage": usage}, events


def gemini(request, answer):
    signed = {"thoughtSignature": base64.b64encode(b"\xfb\xff\xfe%d" % next(_numbers)).decode()}
    thoughts = [{"text": answer.thinking, "thought": True}] if answer.thinking else []
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.calls]
    if calls:
        calls[0] |= signed
    texts = [{"text": answer.text} | ({} if calls else signed)] if answer.text else []
    pieces = [part | {"text": piece} for part in thoughts for piece in _pieces(part["text"])]
    pieces += [{"text": piece} for piece in _pieces(answer.text)]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "candidatesTokenCount": 20}

    def response(parts, **end):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **end}
        return {"candidates": [candidate], "modelVersion": request["model"], "usageMetadata": usage}

    last = response(calls or [{"text": ""} | (signed if texts else {})], finishReason="STOP")
    return response(thoughts + texts + calls, finishReason="STOP"), [*(response([part]) for part in pieces), last]


WIRES = {"openai-chat": openai_chat, "openai-responses": openai_responses, "anthropic": anthropic, "gemini": gemini}
