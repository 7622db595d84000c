"""Counts tokens by model and kind, so that a run's totals can be compared with its replies."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

_KINDS = {
    "inputTokens": "inputTokens",
    "outputTokens": "outputTokens",
    "cacheReadInputTokens": "cacheReadTokens",
    "cacheCreationInputTokens": "cacheWriteTokens",
}
"""This gives turnlog's name for each count in the SDK's totals."""
_VARIANT = re.compile(r"(-\d{8})?(\[\w+\])?$")
"""Totals name a model as it was asked for, and replies as the API does, so a date or a context size may differ."""

Counts = Counter[tuple[str, str]]
"""These are tokens by model and kind."""


def counts_in_totals(totals: Mapping[str, Any]) -> Counts:
    """Return the counts in a result's `model_usage`, or in the same field of an entry."""
    counts: Counts = Counter()
    for model, usage in totals.items():
        if isinstance(usage, Mapping):
            counts.update(counts_in_usage({kind: usage.get(name) for name, kind in _KINDS.items()}, model))
    return counts


def counts_in_usage(usage: Mapping[str, Any], model: str) -> Counts:
    """Return the counts in an event's `usage`. They are `model`'s, unless it lists a call to another."""
    counts: Counts = Counter()
    for call in usage.get("billedCalls") or [usage]:
        name = _VARIANT.sub("", str(call.get("model") or model))
        counts.update({(name, kind): call[kind] for kind in _KINDS.values() if type(call.get(kind)) is int})
    return counts


def lacking_by_model(shortfall: Counts) -> dict[str, dict[str, int]]:
    """Return what each model lacks, up to what all lack together, since a gateway may give one model two names."""
    left: Counter[str] = Counter()
    for (_, kind), count in shortfall.items():
        left[kind] += count
    lacking: dict[str, dict[str, int]] = {}
    for (model, kind), count in sorted(shortfall.items(), key=lambda item: item[1]):
        if (share := min(count, left[kind])) > 0:
            lacking.setdefault(model, {})[kind] = share
            left[kind] -= share
    return lacking
