"""Tells from a graph's channels whether it has a node to run. A saver never sees the graph itself."""

from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.base import Checkpoint

TRIGGERS = ("branch:", "join:", "__start__", "__pregel_tasks")
"""The channels whose values make a node run next start with one of these."""


def may_trigger_a_node(channels: Iterable[str]) -> bool:
    """Return whether writes to these channels can make a node run."""
    return any(channel.startswith(TRIGGERS) for channel in channels)


def has_next_node(checkpoint: Checkpoint) -> bool:
    values = checkpoint["channel_values"]
    return any(_is_set(channel, values[channel]) for channel in values if str(channel).startswith(TRIGGERS))


def _is_set(trigger: str, value: Any) -> bool:
    if trigger == "__pregel_tasks":
        return bool(value)
    if trigger.startswith("join:"):
        # The channel "join:a+b:c" holds the set of those among a and b that have run. A deferred node adds a flag.
        finished = value[0] if isinstance(value, list | tuple) else value
        return isinstance(finished, set) and len("+".join(finished)) == len(trigger.split(":")[1])
    return True
