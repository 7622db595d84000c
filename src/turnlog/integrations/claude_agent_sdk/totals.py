"""Logs the tokens that are in a run's totals and in none of its transcripts, such as those of a summary.

A run is one process of the CLI. Its totals should equal what the session has gained since the run began, so each
call logs the shortfall, and a repeat finds none.
"""

import re
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from itertools import takewhile
from typing import Any

from ...sessions.session import Session
from ...store.store import SessionStore
from ..usage import USAGE

TOTALS = "claude-agent-sdk/totals"
"""This event holds the session's counts at the start of a run, and after one of that run's results."""
_KINDS = {
    "inputTokens": "inputTokens",
    "outputTokens": "outputTokens",
    "cacheReadInputTokens": "cacheReadTokens",
    "cacheCreationInputTokens": "cacheWriteTokens",
}
_VARIANT = re.compile(r"(-\d{8})?(\[\w+\])?$")
"""Totals name a model as it was asked for, and replies as the API does, so a date or a context size may differ."""

Counts = Counter[tuple[str, str]]
"""These are tokens by model and kind."""


def log_shortfall(store: SessionStore, session: Session, entries: list[Any], model_usage: Any, run: str) -> None:
    """Append the usage that the session and its sub-agents lack. `entries` is its transcript."""
    number = int(sha256(run.encode()).hexdigest()[:13], 16)  # A redaction leaves a number as it is.
    logged, shortfall = _logged(store, session.id), _counts_in(model_usage)
    events = list(session.events.select(TOTALS, "history/replace"))
    records = [event.data for event in events if event.type == TOTALS]
    own = [record for record in records if record["run"] == number]
    if own:
        start = _from_rows(own[0]["start"])
    elif not records and _has_earlier_history(entries):
        # A fork's totals may include its parent's, and no entry says so. Counting starts from this result.
        start = logged.copy()
        start.subtract(shortfall)
    else:
        start = _from_rows(records[-1]["end"] if records else ())
        start.subtract(_restored(entries))

    shortfall.update(start)
    shortfall.subtract(logged)
    missing = _by_model(shortfall)
    if own and not missing and (own[-1] is not records[-1] or _from_rows(own[-1]["end"]) == logged):
        return
    with session.together():
        for model, usage in missing.items():
            session.append(USAGE, {"usage": usage, "model": model})
            logged.update({(model, kind): count for kind, count in usage.items()})
        if missing:
            latest = takewhile(lambda event: event.type != TOTALS, reversed(events))
            for model, count in Counter(
                each.data.get("model") for each in latest if each.data.get("usage") == {}
            ).items():
                session.append(USAGE, {"usage": {}, "model": model, "reportedCalls": count})
        session.append(TOTALS, {"run": number, "start": _to_rows(start), "end": _to_rows(logged)})


def _by_model(shortfall: Counts) -> dict[str, dict[str, int]]:
    """Return what each model lacks, up to what all lack together, since a gateway may give one model two names."""
    left: Counter[str] = Counter()
    for (_, kind), count in shortfall.items():
        left[kind] += count
    missing: dict[str, dict[str, int]] = {}
    for (model, kind), count in sorted(shortfall.items(), key=lambda item: item[1]):
        if (share := min(count, left[kind])) > 0:
            missing.setdefault(model, {})[kind] = share
            left[kind] -= share
    return missing


def _has_earlier_history(entries: list[Any]) -> bool:
    """Return whether a reply or a summary comes before the latest prompt."""
    has_history = False
    for entry in entries:
        if entry.get("type") == "assistant" or entry.get("isCompactSummary"):
            has_history = True
        elif has_history and entry.get("type") == "user" and not (entry.get("isMeta") or "toolUseResult" in entry):
            return True
    return False


def _restored(entries: list[Any]) -> Counts:
    """Return the totals that a run began with. The CLI takes them from the last `cost-state` before its prompt."""
    latest = restored = None
    for entry in entries:
        if entry.get("type") == "cost-state":
            latest = entry.get("modelUsage")
        elif entry.get("type") == "user":
            restored = latest
    return _counts_in(restored) if isinstance(restored, Mapping) else Counter()


def _counts_in(model_usage: Mapping[str, Any]) -> Counts:
    counts: Counts = Counter()
    for model, usage in model_usage.items():
        counts.update({(_VARIANT.sub("", model), kind): usage.get(name, 0) for name, kind in _KINDS.items()})
    return counts


def _logged(store: SessionStore, id: str) -> Counts:
    counts: Counts = Counter()
    for model, tokens in store.usage(session=id, by="model").groups.items():
        amounts = tokens.input_tokens, tokens.output_tokens, tokens.cache_read_tokens, tokens.cache_write_tokens
        for kind, amount in zip(_KINDS.values(), amounts, strict=True):
            counts[_VARIANT.sub("", str(model)), kind] += amount
    return counts


def _to_rows(counts: Counts) -> list[Any]:
    return [[model, kind, count] for (model, kind), count in counts.items() if count]


def _from_rows(rows: Any) -> Counts:
    return Counter({(model, kind): count for model, kind, count in rows})
