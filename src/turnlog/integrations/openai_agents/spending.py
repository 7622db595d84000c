"""Logs the tokens that a run spends outside its own replies, as on sub-agents, compaction and failed attempts.

The SDK tells no hook of these, but adds them all to the run's `Usage`. They are what is left of that once the replies
are taken away.
"""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field

from agents import Usage

from ...sessions.session import Session
from ..usage import Spent, log_by_model, usage_data
from .model_calls import ModelCall, before_each_add, call_being_added

_meters: ContextVar[tuple["Meter", ...]] = ContextVar("turnlog_agents_meters", default=())
"""These are the meters of the recordings that a task is inside."""


def counts_of(used: Usage) -> dict[str, int]:
    return usage_data(
        total_input=used.input_tokens,
        output=used.output_tokens,
        read=used.input_tokens_details.cached_tokens or 0,
        written=used.input_tokens_details.cache_write_tokens or 0,
        reasoning=used.output_tokens_details.reasoning_tokens or 0,
    )


@dataclass
class _Tally:
    """One run's total, and how much of it has been counted."""

    total: Usage
    counted: Counter[str]
    is_resumed: bool
    """Whether the total had tokens when it was first seen. Those were counted before the run was resumed."""
    calls: list[ModelCall] = field(default_factory=list)
    """The calls that are in the total, and have not been counted."""
    meter: "Meter | None" = None
    """The meter whose recording the run belongs to, once that is known."""


class Meter:
    """Hears of each model call that this task and its later tasks make, until `stop`. It logs its own runs' calls."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tallies: dict[int, _Tally] = {}
        self.is_stopped = False
        _meters.set((*_running_meters(), self))

    def hear(self, total: Usage, call: ModelCall) -> None:
        """Note a call that is about to be added to some run's total."""
        self._tally_of(total).calls.append(call)

    def claim(self, total: Usage) -> None:
        """Note that `total` is that of a run which this recording logs."""
        for meter in _running_meters():
            tally = meter._tally_of(total)  # noqa: SLF001 (It is this same class.)
            tally.meter = tally.meter or self
        self._tally_of(total).meter = self

    def stop(self) -> None:
        """Log the rest. A resumed run that no hook has claimed is one whose sub-agent paused again, or failed."""
        for tally in self._tallies.values():
            if tally.is_resumed and tally.meter is None:
                self.claim(tally.total)
        self.is_stopped = True
        _meters.set(_running_meters())
        self.log_rest()

    def count_reply(self, total: Usage, used: Usage) -> ModelCall:
        """Return the call that gave a reply. The caller must log its usage."""
        tally = self._tally_of(total)
        tally.counted.update(counts_of(used))
        at = next((at for at, call in enumerate(tally.calls) if call.used is used), None)
        return ModelCall(used) if at is None else tally.calls.pop(at)

    def log_rest(self) -> None:
        """Log what the totals have gained that no reply accounts for."""
        for tally in [tally for tally in self._tallies.values() if tally.meter is self]:
            if rest := Counter(counts_of(tally.total)) - tally.counted:
                calls = [Spent(call.model, Counter(counts_of(call.used))) for call in tally.calls]
                log_by_model(self._session, rest, calls)
                tally.counted += rest
            tally.calls.clear()

    def _tally_of(self, total: Usage) -> _Tally:
        if id(total) not in self._tallies:
            spent = Counter(counts_of(total))
            self._tallies[id(total)] = _Tally(total, spent, is_resumed=bool(spent))
        return self._tallies[id(total)]


def _running_meters() -> tuple[Meter, ...]:
    return tuple([meter for meter in _meters.get() if not meter.is_stopped])


def _tell_meters(total: Usage, used: Usage) -> None:
    meters = _running_meters()
    if meters and (call := call_being_added(total, used)) is not None:
        for meter in meters:
            meter.hear(total, call)


before_each_add(_tell_meters)
