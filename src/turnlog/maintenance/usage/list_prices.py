"""The providers' list prices, from the data that is installed with `genai-prices`. Nothing is fetched."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from ...storage.usage_sums import QUARTERS_A_DAY
from .periods import QUARTER_SECONDS
from .prices import MILLION, Rates

_PROBES = {
    "input": ("input_tokens",),
    "output": ("output_tokens",),
    "cache_read": ("input_tokens", "cache_read_tokens"),
    "cache_write": ("input_tokens", "cache_write_tokens", "cache_write_5m_tokens"),
    "cache_write_1h": ("input_tokens", "cache_write_tokens", "cache_write_1h_tokens"),
    "reasoning": ("output_tokens", "output_reasoning_tokens"),
}
"""For each rate, the library's counts that include such a token."""


class ListPrices:
    """A model is found by its name alone, so it has the prices of the provider that makes it."""

    def __init__(self) -> None:
        self._models: dict[str, ModelInfo | None] = {}
        self._tiers: dict[int, _Tiers] = {}
        """These are keyed by the id of a `ModelPrice`, which cannot be hashed."""

    def rates(self, model: str, quarter: int, size: float) -> Rates | None:
        found = self._find(model)
        if found is None:
            return None
        prices = found.get_prices(datetime.fromtimestamp(quarter * QUARTER_SECONDS, UTC))
        if id(prices) not in self._tiers:
            self._tiers[id(prices)] = _Tiers(prices)
        return self._tiers[id(prices)].rates(size)

    def changes(self, models: Iterable[str], utc_days: list[int]) -> Iterator[int]:
        for found in filter(None, map(self._find, set(models))):
            for conditional in found.prices if isinstance(found.prices, list) else ():
                constraint = conditional.constraint
                if isinstance(constraint, StartDateConstraint):
                    yield _quarter_at(constraint.start_date, time())
                elif isinstance(constraint, TimeOfDateConstraint):
                    for edge in (constraint.start_time, constraint.end_time):
                        offset = _quarter_at(date(2000, 1, 1), edge) % QUARTERS_A_DAY
                        yield from (day * QUARTERS_A_DAY + offset for day in utc_days)
                    # A period is priced as of its start, which must therefore not be on an earlier day.
                    yield from (day * QUARTERS_A_DAY for day in utc_days)

    def _find(self, model: str) -> ModelInfo | None:
        if model not in self._models:
            try:
                # With this provider, a gateway's `openai/gpt-5` is understood as well as a plain name.
                found = get_snapshot().find_provider_model(model.removeprefix("models/"), None, "litellm", None)
                self._models[model] = found[1]
            except LookupError:
                self._models[model] = None
        return self._models[model]


class _Tiers:
    """One model's prices at one time. The rates of each tier of prompt sizes are worked out once."""

    def __init__(self, prices: ModelPrice) -> None:
        self._prices = prices  # Holding it keeps its id from passing to another object.
        self._by_name = {name: price for name, price in vars(prices).items() if not name.startswith("_")}
        tiered = [price for price in self._by_name.values() if isinstance(price, TieredPrices)]
        self._starts = sorted({tier.start for price in tiered for tier in price.tiers})
        self._rates: dict[int, Rates] = {}

    def rates(self, size: float) -> Rates:
        tier = bisect_left(self._starts, size)
        if tier not in self._rates:
            flat = {name: _at_size(price, size) for name, price in self._by_name.items()}
            self._rates[tier] = _rates_of(ModelPrice(**flat))
        return self._rates[tier]


def _quarter_at(day: date, clock: time) -> int:
    return int(datetime.combine(day, clock, clock.tzinfo or UTC).timestamp()) // QUARTER_SECONDS


def _at_size(price: Any, size: float) -> Any:
    """Return the price for a prompt of `size` tokens. A tier's price applies to all of a call's tokens."""
    if not isinstance(price, TieredPrices):
        return price
    return next((tier.price for tier in reversed(price.tiers) if size > tier.start), price.base)


def _rates_of(prices: ModelPrice) -> Rates:
    """Ask the library what a million tokens of each kind cost, since it knows which price stands in for which."""

    def cost(counts: Iterable[str]) -> Any:
        return prices.calc_price(Usage(**dict.fromkeys(counts, MILLION)))["total_price"]

    call = cost(())
    return Rates(**{name: float(cost(counts) - call) for name, counts in _PROBES.items()}, call=float(call))
