"""What an event says was spent. The `usage` projection and the store's totals both read events through this module.

A reply carries its usage. So does the event that closes an attempt which left no reply, a compaction that paid for
its summary, `request/usage`, and the `adapter/usage` of a framework's run.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from .events import Event

UNKNOWN_MODEL = "unknown"
SPENDING_TYPES = frozenset(
    ["assistant/message", "step/retry", "step/end", "history/replace", "request/usage", "adapter/usage"]
)
COUNT_NAMES = (
    "inputTokens",
    "outputTokens",
    "cacheReadTokens",
    "cacheWriteTokens",
    "reasoningTokens",
    "cacheWrite1hTokens",
)
"""The counts of a `usage` field, in the order of the fields of `Tokens`."""
SALVAGE_SUFFIX = "-salvaged"
_MOST_TOKENS = 2**40
"""No call is this large. Ignoring such a count keeps every sum within a database's integers."""


class Tokens(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """Counts of tokens, by kind. Reasoning is part of the output, and one-hour cache writes are part of the writes.

    `unreported_calls` is the number of model calls that came without usage, whose tokens the counts therefore lack.
    `cost` is in dollars. It is None unless prices were asked for, and if no model that is counted here has a price.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = msgspec.field(default=0, name="cacheWrite1hTokens")
    unreported_calls: int = 0
    cost: float | None = None

    @property
    def total(self) -> int:
        """The sum of all tokens, each counted once."""
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.unreported_calls + other.unreported_calls,
            self.cost if other.cost is None else (self.cost or 0) + other.cost,
        )


class ModelCall(NamedTuple):
    """One call that a provider bills, at one model's prices."""

    model: str
    tokens: Tokens


_UNREPORTED = Tokens(unreported_calls=1)


def calls_of(event: Event[Any]) -> list[ModelCall]:
    """Return the model calls that an event of one of the `SPENDING_TYPES` accounts for.

    There are several if its usage has `billedCalls`, as when a server compacts the history or asks a second model.
    """
    data = event.data
    usage = data.get("usage")
    if not isinstance(usage, Mapping):
        if not _came_from_a_model(event):
            return []
        usage = {}
    if data.get("usageCounted") is True:
        return []
    model, billed = _model_of(data, UNKNOWN_MODEL), usage.get("billedCalls")
    if event.type == "adapter/usage" and is_count(reported := data.get("reportedCalls")):
        # These calls were logged without their tokens, which have since been counted.
        return [ModelCall(model, Tokens(unreported_calls=-(reported or 0)))]
    if isinstance(billed, list | tuple):
        return [ModelCall(_model_of(call, model), _tokens_of(call)) for call in billed if isinstance(call, Mapping)]
    return [ModelCall(model, _tokens_of(usage))]


def usage_key(session_id: str, event: Event[Any]) -> str:
    """Return what tells an event's calls from all others, so that a copy of them is not counted again.

    It is made only of what an export, a copy and a redaction leave as it is. See `with_usage_key` for a new id.
    """
    if isinstance(given := event.data.get("usageKey"), str):
        return given
    while session_id.endswith(SALVAGE_SUFFIX):
        session_id = session_id.removesuffix(SALVAGE_SUFFIX)
    total = sum(tokens.total for _, tokens in calls_of(event))
    return hashlib.blake2b(f"{event.seq} {event.time} {total} {session_id}".encode(), digest_size=16).hexdigest()


def with_usage_key(event: Event[Any], old_id: str, new_id: str) -> Event[Any]:
    """Return an event for a log whose id changes, such that its calls keep the key that they had under `old_id`."""
    if event.type not in SPENDING_TYPES or not calls_of(event):
        return event
    key = usage_key(old_id, event)
    if key == usage_key(new_id, event):
        return event
    return msgspec.structs.replace(event, data=event.data | {"usageKey": key})


def is_count(value: object) -> bool:
    """Return whether a value can be a number of tokens."""
    return type(value) is int and 0 <= value < _MOST_TOKENS


def _came_from_a_model(event: Event[Any]) -> bool:
    """Tell a reply from a message that the program wrote in the model's name, such as an example."""
    return event.type == "assistant/message" and bool(event.data.get("model") or event.data.get("finish"))


def _model_of(data: Mapping[str, Any], default: str) -> str:
    model = data.get("model")
    return model if model and isinstance(model, str) else default


def _tokens_of(usage: Mapping[str, Any]) -> Tokens:
    counts = [count if is_count(count) else None for count in map(usage.get, COUNT_NAMES)]
    if counts.count(None) == len(counts):
        return _UNREPORTED
    return Tokens(*[count or 0 for count in counts])
