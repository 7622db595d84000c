"""Tells from an entry that its turn has ended, and why. The SDK has no entry that says just that."""

from typing import Any

from .transcript import text_at

_BY_STOP_REASON = {"end_turn": "completed", "stop_sequence": "completed", "refusal": "completed"}
_BY_ATTACHMENT = {
    "structured_output": "completed",
    "max_turns_reached": "aborted",
    "hook_stopped_continuation": "aborted",
}


def ending_in(entry: Any, *, is_answered: bool) -> str | None:
    """Return the kind of reason with which an entry ends its turn, or None if the turn may go on.

    `is_answered` means that the last message is a reply with no calls. That alone may be the start of a longer reply.
    """
    kind = text_at(entry, "type")
    if kind == "assistant" and entry.get("isApiErrorMessage"):
        return "error"
    if kind == "assistant" and is_answered:
        return _BY_STOP_REASON.get(text_at(entry, "message", "stop_reason") or "")
    if kind == "last-prompt" and is_answered:
        return "completed"
    return _BY_ATTACHMENT.get(text_at(entry, "attachment", "type") or "")
