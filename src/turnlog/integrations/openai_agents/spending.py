"""Logs the tokens that a run spends outside its own replies, as on sub-agents, compaction and failed attempts.

The SDK tells no hook of these, but adds them all to the run's `Usage`. They are what is left of that once the replies
are taken away.
"""

from collections import Counter

from agents import Usage

from ...sessions.session import Session
from ..usage import Spent, log_by_model, usage_data
from .model_calls import ModelCall, unwatch, watch

PAUSED = "openai-agents/paused"
"""This event keeps a run's `total` when a sub-agent's call, `callId`, stops for an approval."""


def counts_of(used: Usage) -> dict[str, int]:
    return usage_data(
        total_input=used.input_tokens,
        output=used.output_tokens,
        read=used.input_tokens_details.cached_tokens or 0,
        written=used.input_tokens_details.cache_write_tokens or 0,
        reasoning=used.output_tokens_details.reasoning_tokens or 0,
    )


class Meter:
    """Compares a run's total with what has been counted of it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._total = Usage()
        self._counted: Counter[str] = Counter()
        self._calls: list[ModelCall] = []
        """The calls that are in the total, and have not been counted."""

    def watch(self, total: Usage) -> None:
        """Follow a run's total from now on. What it holds already was spent before the run was resumed."""
        if total is not self._total:
            self.stop()
            self._total, self._counted = total, Counter(counts_of(total))
            watch(total, self._calls.append)

    def stop(self) -> None:
        """Log the rest, and leave the run's total as it was found."""
        unwatch(self._total)
        self.log_rest()

    def note_paused(self, call_id: str) -> None:
        """Log the total so far, for `watch_continued` to start from."""
        self._session.append(PAUSED, {"callId": call_id, "total": dict(self._counted)})

    def watch_continued(self, total: Usage, call_id: str) -> None:
        """Follow a run's total from where a sub-agent's call paused. No hook runs until that call has ended."""
        if total is not self._total:
            self.watch(total)
            for event in self._session.events.select(PAUSED):
                if event.data["callId"] == call_id:
                    self._counted = Counter(event.data["total"])

    def count_reply(self, used: Usage) -> ModelCall:
        """Return the call that gave a reply. The caller must log its usage."""
        self._counted.update(counts_of(used))
        at = next((at for at, call in enumerate(self._calls) if call.used is used), None)
        return ModelCall(used) if at is None else self._calls.pop(at)

    def log_rest(self) -> None:
        """Log what the total has gained that no reply accounts for."""
        if rest := Counter(counts_of(self._total)) - self._counted:
            calls = [Spent(call.model, Counter(counts_of(call.used))) for call in self._calls]
            log_by_model(self._session, rest, calls)
            self._counted += rest
        self._calls.clear()
