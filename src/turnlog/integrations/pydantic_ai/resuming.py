"""Learns the prompt of a run that resumes a paused conversation, so that a plain `save` can show it to end users.

Such a prompt follows the calls' results, as a `ToolReturn`'s `content` does, and neither the messages nor the run's
result say which it is. But a run begins by copying its conversation's usage, from a function that holds the prompt.
So a paused conversation's usage is observed. A prompt that is not learned stays hidden, so no tool's content is shown.
"""

import threading
from collections import OrderedDict
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests
from pydantic_ai.conversation import Conversation

from ..callers import frames_of
from .convert import Prompt
from .observed_usage import ObservedUsage, observe

_DEPTH = 6
_MAX_UNSAVED_RUNS = 1024
_lock = threading.Lock()
_prompts: OrderedDict[str, Prompt] = OrderedDict()
"""This holds each unsaved run's prompt, by the revision that the run began from."""


class _PausedUsage(ObservedUsage):
    """A paused conversation's total. Its copies are observed too, except the one that a run takes."""

    def __copy__(self) -> Any:
        copied: Any = super().__copy__()
        for frame in frames_of("pydantic_ai", _DEPTH):
            conversation = frame.f_locals.get("conversation")
            if "user_prompt" in frame.f_locals and isinstance(conversation, Conversation):
                _remember(conversation.revision, frame.f_locals["user_prompt"])
                return copied
        observe(copied, _PausedUsage)
        return copied


def expect_prompt(stored: Conversation | AgentRunResult[Any]) -> None:
    """If a stored conversation waits for calls, arrange to learn the prompt of the run that resumes it."""
    waiting = stored.deferred_tool_requests if isinstance(stored, Conversation) else stored.output
    if isinstance(waiting, DeferredToolRequests):
        observe(stored.usage, _PausedUsage)


def prompt_after(revision: str | None) -> Prompt:
    """Return the prompt of the run that resumed a conversation at `revision`, if that is known."""
    return None if revision is None else _prompts.get(revision)


def forget_prompt(revision: str | None) -> None:
    _remember(revision, None)


def _remember(revision: str | None, prompt: Prompt) -> None:
    if revision is None:
        return
    with _lock:
        _prompts.pop(revision, None)
        if prompt is not None:
            _prompts[revision] = prompt
        if len(_prompts) > _MAX_UNSAVED_RUNS:
            _prompts.popitem(last=False)
