"""Converts a framework's token counts to turnlog's, and logs those that no reply carries."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..sessions.session import Session

USAGE = "adapter/usage"
"""This event counts tokens that no reply carries. Unlike `request/usage`, it does not raise the format version."""


class Spent(NamedTuple):
    """The tokens of one call, and its model if that is known."""

    model: str | None
    counts: Counter[str]


def log_by_model(session: Session, rest: Counter[str], calls: Iterable[Spent]) -> None:
    """Log the tokens in `rest`, under the models of the `calls` that make it up. Any others have no model."""
    by_model: dict[str | None, Counter[str]] = {}
    for model, counts in calls:
        if counts <= rest:
            by_model.setdefault(model, Counter()).update(counts)
            rest = rest - counts
    by_model.setdefault(None, Counter()).update(rest)
    for model, counts in by_model.items():
        if counts:
            log_usage(session, counts, model)


def log_usage(session: Session, usage: Mapping[str, int], model: str | None = None) -> None:
    session.append(USAGE, {"usage": dict(usage)} | ({"model": model} if model else {}))


def usage_data(*, total_input: int, output: int, read: int, written: int, reasoning: int) -> dict[str, int]:
    """Return an event's `usage` field, without the counts that are zero.

    `total_input` includes the tokens `read` from and `written` to the cache, and turnlog's input count does not.
    """
    counts = {
        "inputTokens": max(total_input - read - written, 0),
        "outputTokens": output,
        "cacheReadTokens": read,
        "cacheWriteTokens": written,
        "reasoningTokens": reasoning,
    }
    return {name: count for name, count in counts.items() if count}
