"""Answering `store.usage`, from the stored totals."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from ...log.errors import CorruptLog, InvalidInput, StorageError
from ...log.header import SessionHeader, checked_labels
from ...log.spending import Tokens
from ...log.values import FrozenDict
from ...storage import logs, sub_agents
from ...storage.backends.sqlite.database import MemoryDatabase
from ...storage.database import Database
from ...storage.store_scans import Progress
from ...storage.usage_ledger import Amounts, models_by_kind
from ...storage.usage_of_sessions import SessionSums
from ...storage.usage_scopes import index_changed
from ...storage.usage_sums import Sum, Sums
from .counting import Damaged, catch_up, count_into
from .periods import Calendar
from .prices import OwnPrices, Prices, PriceTable, cost_of

logger = logging.getLogger("turnlog")

UNLABELLED = "(none)"
_TIME_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_MOST_GROUPINGS = 8
_COST_DIGITS = 12
"""Rounding this far below any price only removes the noise of adding floats."""


class UsageReport(msgspec.Struct, frozen=True):
    """The tokens that a store's sessions have used, in all and by group.

    `groups` is sorted by key. A key is a string, or a tuple of them if `by` was a list. `damaged` names the sessions
    of which some events could not be counted. `unpriced` names the models that the costs leave out.
    """

    total: Tokens
    groups: FrozenDict[Any, Tokens]
    damaged: tuple[str, ...]
    unpriced: tuple[str, ...] = ()


class Question:
    """The checked arguments of `store.usage`."""

    def __init__(
        self,
        by: str | Sequence[str],
        labels: Mapping[str, str] | None,
        calendar: Calendar,
        prices: bool | PriceTable | None,
        session: str | None = None,
    ) -> None:
        self.session = session
        self.by = tuple(by) if isinstance(by, list | tuple) else (by,)
        self.has_tuple_keys = not isinstance(by, str)
        if len(self.by) > _MOST_GROUPINGS:
            raise InvalidInput(f"usage can be totalled by at most {_MOST_GROUPINGS} things, not {len(self.by)}.")
        for each in self.by:
            if not isinstance(each, str) or not (each in ("model", *_TIME_FORMATS) or _is_label(each)):
                raise InvalidInput(
                    f"usage can be totalled by day, month, model, label or label:NAME, not by {each!r:.60}."
                )
        self.label_names = [None if each == "label" else each[len("label:") :] for each in self.by if _is_label(each)]
        self.labels, self.calendar, self.prices = checked_labels(labels), calendar, _prices(prices)


def token_usage(db: Database, question: Question, progress: Progress | None) -> UsageReport:
    """Bring the totals up to date, and answer the question from them."""
    family = None if question.session is None else _with_sub_agents(db, question.session, question.labels)
    try:
        damaged = catch_up(db, progress)
    except StorageError:  # The store may be read-only, full or locked. If it cannot be read either, this raises again.
        return _answer_from_logs(db, question, progress, family)
    try:
        return _answer(db, question, damaged, family)
    except CorruptLog as error:
        logger.error("the token totals of %s were not used, and every session was counted again: %s", db.name, error)
        return _answer_from_logs(db, question, progress, family)


def _answer_from_logs(
    db: Database, question: Question, progress: Progress | None, family: Mapping[int, SessionHeader] | None
) -> UsageReport:
    with closing(MemoryDatabase(timeout=db.timeout)) as scratch:
        return _answer(scratch, question, count_into(scratch, db, progress), family)


def _with_sub_agents(db: Database, id: str, labels: Mapping[str, str]) -> dict[int, SessionHeader]:
    """Return the headers, by log, of those of a session and its sub-agents that have all of `labels`."""
    row = logs.find(db, id)
    headers = {each.log: logs.unpack_header(each.header) for each in [row, *sub_agents.descendants(db.query, row)]}
    return {log: header for log, header in headers.items() if labels.items() <= header.labels.items()}


def _answer(
    db: Database, question: Question, damaged: list[Damaged], family: Mapping[int, SessionHeader] | None
) -> UsageReport:
    calendar, prices = question.calendar, question.prices
    by_time = any(each in _TIME_FORMATS for each in question.by)
    with db.reading() as tx:
        sums: Sums | SessionSums
        if family is None:
            sums = Sums(tx, db.dialect, question.labels)
        else:
            sums = SessionSums(tx, {log: header.labels for log, header in family.items()})
            ids = {header.id for header in family.values()}
            damaged = [each for each in damaged if each.id in ids]
        models = models_by_kind(tx)
        days = sums.days() if by_time or prices else []
        cuts = calendar.midnights(days) if by_time else set()
        edges = calendar.edges([*cuts, *(prices.changes(models.values(), days) if prices else ())])
        grouped = sums.by_labels(edges, question.label_names) if question.label_names else sums.in_all(edges)
        # By `label`, a session is in a group for each of its labels, so the groups do not add up to the total.
        whole = sums.in_all(edges) if None in question.label_names else None
        labels = sums.labels({tag for each in grouped for tag in each.tags if tag is not None})
    unpriced: set[str] = set()
    groups = _totals(grouped, _key_function(question, models, labels), models, prices, unpriced)
    parts = groups if whole is None else _totals(whole, lambda each: (), models, prices, unpriced)
    total = sum(parts.values(), Tokens(cost=0.0 if prices and not parts else None))
    wanted = question.labels.items()
    return UsageReport(
        _rounded(total),
        FrozenDict((key if question.has_tuple_keys else key[0], _rounded(groups[key])) for key in sorted(groups)),
        tuple(dict.fromkeys(id for id, labels in damaged if labels is None or wanted <= labels.items())),
        tuple(sorted(unpriced)),
    )


def _key_function(
    question: Question, models: Mapping[int, str], labels: Mapping[bytes, tuple[str, str]]
) -> Callable[[Sum], tuple[str, ...]]:
    """Return the function that gives the key of the group which a sum belongs to."""

    @cache
    def period(grouping: str, quarter: int) -> str:
        return question.calendar.day_of(quarter).strftime(_TIME_FORMATS[grouping])

    @cache
    def key_of(all_tags: tuple[bytes | None, ...], quarter: int, model: str) -> tuple[str, ...]:
        key, tags = [], iter(all_tags)
        for grouping in question.by:
            if grouping == "model":
                key.append(model)
            elif grouping in _TIME_FORMATS:
                key.append(period(grouping, quarter))
            elif (label := labels.get(next(tags) or b"")) is None:
                key.append(UNLABELLED)
            elif grouping == "label":
                key.append("=".join(label))
            elif grouping == f"label:{label[0]}":
                key.append(label[1])
            else:
                raise index_changed()
        return tuple(key)

    # A group has a sum for each model and size of prompt, and its key is made only once.
    by_model = "model" in question.by
    return lambda each: key_of(each.tags, each.quarter, models[each.kind] if by_model else "")


def _totals(
    sums: list[Sum],
    key_of: Callable[[Sum], tuple[str, ...]],
    models: Mapping[int, str],
    prices: Prices | None,
    unpriced: set[str],
) -> dict[tuple[str, ...], Tokens]:
    """Add up the sums of each group, with their costs. Add each model that has no price to `unpriced`."""
    costs: dict[tuple[str, ...], float] = {}
    amounts: defaultdict[tuple[str, ...], list[Amounts]] = defaultdict(list)
    for each in sums:
        key = key_of(each)
        amounts[key].append(each.amounts)
        unreported, calls = each.amounts[-2:]
        if prices and calls > unreported:
            cost = cost_of(prices, models[each.kind], each.quarter, each.amounts)
            if cost is None:
                unpriced.add(models[each.kind])
            else:
                costs[key] = costs.get(key, 0) + cost
    totals = {key: [sum(column) for column in zip(*rows, strict=True)] for key, rows in amounts.items()}
    return {key: replace(Tokens(*counts[:-1]), cost=costs.get(key)) for key, counts in totals.items()}


def _rounded(tokens: Tokens) -> Tokens:
    return tokens if tokens.cost is None else replace(tokens, cost=round(tokens.cost, _COST_DIGITS))


def _is_label(grouping: str) -> bool:
    return grouping.partition(":")[0] == "label"


def _prices(prices: bool | PriceTable | None) -> Prices | None:
    if prices is None or prices is False:
        return None
    if prices is not True:
        return OwnPrices(prices)
    try:
        from .list_prices import ListPrices
    except ModuleNotFoundError as error:
        raise InvalidInput(
            'list prices need the genai-prices package. In a clone of turnlog, run: pip install ".[prices]"'
        ) from error
    return ListPrices()
