"""The plugin's instruments: those that the GenAI conventions name, and those that tell of the store's health."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation

from ...log.errors import TurnlogError
from ...log.spending import Tokens
from ...sessions.ownership.live_sessions import LiveSessions
from ...storage import work_queue
from ...storage.submissions import queue_tag
from ...storage.upgrade import is_upgraded
from .conventions import all_input_tokens

OTHER_QUEUES = "_OTHER"
_CALL_SECONDS = [0.01 * 2**power for power in range(14)]
_TURN_SECONDS = [0.1 * 2**power for power in range(13)]
_COMMIT_SECONDS = [0.00025 * 2**power for power in range(16)]
_TOKENS = [4.0**power for power in range(14)]
_LOW_CARDINALITY = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "gen_ai.tool.name",
    "gen_ai.tool.type",
    "turnlog.turn.reason",
    "error.type",
)
_GAUGES = {
    "turnlog.unwritten.size": ("By", "Events that were appended and are not yet committed."),
    "turnlog.queue.depth": ("{prompt}", "Submitted prompts that wait for a worker, a retry or an earlier prompt."),
    "turnlog.queue.age": ("s", "How long the oldest prompt that a worker could take has waited."),
}

_measured: WeakKeyDictionary[MeterProvider, list["Metrics"]] = WeakKeyDictionary()
"""The stores that each provider's gauges read. A provider keeps only the first callback given for a name."""
_measured_lock = threading.Lock()


class Metrics:
    """The instruments of one store."""

    def __init__(self, provider: MeterProvider | None, live_sessions: LiveSessions, queues: list[str]) -> None:
        provider = provider or metrics.get_meter_provider()
        meter = provider.get_meter("turnlog", version("turnlog"))

        def histogram(name: str, unit: str, description: str, bounds: list[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=bounds)

        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "The tokens of a model call.", _TOKENS)
        self.call = histogram("gen_ai.client.operation.duration", "s", "The time of a model call.", _CALL_SECONDS)
        self.first_chunk = histogram(
            "gen_ai.client.operation.time_to_first_chunk", "s", "The time until a stream began.", _CALL_SECONDS
        )
        self.turn = histogram("gen_ai.invoke_agent.duration", "s", "The time of a turn.", _TURN_SECONDS)
        self.tool = histogram("gen_ai.execute_tool.duration", "s", "The time of a tool's run.", _CALL_SECONDS)
        self.commit = histogram("turnlog.commit.duration", "s", "The time of a commit.", _COMMIT_SECONDS)
        self.repairs = meter.create_counter("turnlog.repairs", "{session}", "Sessions repaired after a crash.")
        self.lost = meter.create_counter("turnlog.ownership.lost", "{session}", "Open sessions that were lost.")
        self.of_store = {"turnlog.store": live_sessions.db.name}
        self._live_sessions, self._queues = live_sessions, queues
        with _measured_lock:
            if provider not in _measured:
                _measured[provider] = _add_gauges(meter)
            self._stores = _measured[provider]
            self._stores.append(self)

    def close(self) -> None:
        self._stores.remove(self)

    def count_tokens(self, tokens: Tokens, attributes: Mapping[str, Any]) -> None:
        """Record one model call's tokens, unless it reported none."""
        if tokens.total:
            for kind, count in (("input", all_input_tokens(tokens)), ("output", tokens.output_tokens)):
                self._tokens.record(count, for_metrics(attributes) | {"gen_ai.token.type": kind})

    def read(self, gauge: str) -> Iterator[Observation]:
        """Yield the present values of one of the `_GAUGES`."""
        if self._live_sessions.closed:
            return
        if gauge == "turnlog.unwritten.size":
            yield Observation(self._live_sessions.unwritten_size(), self.of_store)
            return
        depths, ages = self._backlog()
        for queue, value in (depths if gauge == "turnlog.queue.depth" else ages).items():
            yield Observation(value, self.of_store | {"turnlog.queue": queue})

    def _backlog(self) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """Return each queue's depth and age. The store has only hashes of names, so unnamed queues count as one."""
        db = self._live_sessions.db
        names = {queue_tag(name): name for name in self._queues}
        depths, ages = Counter(dict.fromkeys(self._queues, 0)), dict.fromkeys(self._queues, 0.0)
        for queue, depth, age_ms in work_queue.backlog(db) if is_upgraded(db) else ():
            name = names.get(queue, OTHER_QUEUES)
            depths[name] += depth
            ages[name] = max(ages.get(name, 0.0), age_ms / 1000)
        return depths, ages


def for_metrics(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a span's attributes that take few enough values to go on a metric."""
    return {name: attributes[name] for name in _LOW_CARDINALITY if name in attributes}


def _add_gauges(meter: Meter) -> list[Metrics]:
    """Create the gauges, and return the list of the stores that they read."""
    stores: list[Metrics] = []
    for name, (unit, description) in _GAUGES.items():
        meter.create_observable_gauge(name, [partial(_read_all, stores, name)], unit, description)
    return stores


def _read_all(stores: list[Metrics], gauge: str, options: CallbackOptions) -> list[Observation]:
    """Read a gauge in every store. One whose database is down has no value for now."""
    observations: list[Observation] = []
    for store in stores.copy():
        with suppress(TurnlogError):
            observations += store.read(gauge)
    return observations
