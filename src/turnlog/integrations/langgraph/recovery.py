"""Answers for the tool calls that a killed or abandoned run left open."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from .values import is_wrapper

_OUTCOME_UNKNOWN = (
    "The run stopped before this call returned, so its outcome is unknown: it may have had all, some or none of "
    "its effect. Call the tool again only if a repeat is harmless. Otherwise check what happened, or ask the user."
)


def missing_results(saver: BaseCheckpointSaver[Any], saved: CheckpointTuple, channel: str) -> list[ToolMessage]:
    """A new prompt discards the writes of an unfinished step, so the results among them are given again."""
    values, pending = saved.checkpoint["channel_values"], [v for _, c, v in saved.pending_writes or () if c == channel]
    if channel in values:
        messages = list(_messages([values[channel]]))
    else:
        history = saver.get_delta_channel_history(config=saved.config, channels=[channel])[channel]
        messages = list(_messages([history.get("seed"), *(value for _, _, value in history["writes"])]))
    results = set()
    while messages and isinstance(last := messages[-1], ToolMessage):
        results.add(last.tool_call_id)
        messages.pop()
    calls = messages[-1].tool_calls if messages and isinstance(messages[-1], AIMessage) else []
    finished = {message.tool_call_id: message for message in _messages(pending) if isinstance(message, ToolMessage)}
    return [
        finished.get(call["id"] or "")
        or ToolMessage(_OUTCOME_UNKNOWN, tool_call_id=call["id"], name=call["name"], status="error")
        for call in calls
        if call["id"] not in results
    ]


def _messages(values: list[Any]) -> Iterator[BaseMessage]:
    for value in values:
        inner = value.value if is_wrapper(value, "_DeltaSnapshot", "Overwrite") else value
        for message in inner if isinstance(inner, list) else [inner]:
            if isinstance(message, BaseMessage) and message.type != "remove":
                yield message
