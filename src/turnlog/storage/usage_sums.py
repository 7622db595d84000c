"""Reading the token totals. A question takes a fixed number of statements, and reads no log."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import pairwise
from operator import neg
from typing import Any, NamedTuple

from ..log.errors import CorruptLog
from . import logs
from .database import Transaction
from .encryption.database import is_encrypted
from .usage_ledger import ALL_SESSIONS, EVER, GRAINS, Amounts, summed, unpack_label
from .usage_scopes import changed_scopes, index_changed, name_number, number_of
from .usage_tables import AMOUNTS

QUARTERS_A_DAY = 96
_MOST_PERIODS_APIECE = 8
"""With more periods than this, reading each scope's quarter-hours is quicker than looking up each period."""
_TAGS_PER_QUERY = 20_000
_SUMS = ", ".join(f"CAST(sum(t.{column}) AS BIGINT)" for column in AMOUNTS)


class Sum(NamedTuple):
    """What was spent on one kind of call, in the period that holds `quarter`, by the sessions with the labels `tags`.

    A tag is None where those sessions lack the label.
    """

    tags: tuple[bytes | None, ...]
    quarter: int
    kind: int
    amounts: Amounts


class Sums:
    """The totals of the sessions that have all of `labels`, as of the snapshot `tx`.

    In an encrypted store, the methods raise `CorruptLog` if a row that ties totals to labels has been edited.
    """

    def __init__(self, tx: Transaction, dialect: str, labels: Mapping[str, str]) -> None:
        self._tx, self._dialect = tx, dialect
        if dialect == "postgresql":  # Compiling one of these statements would take longer than running it.
            tx.execute("SET LOCAL jit = off")
        self._filters = [(name_number(tx, name), logs.tag_of("label", name, value)) for name, value in labels.items()]
        if len(labels) > 1:  # The rarest label goes first, since it is where a search starts.
            sql = f"SELECT CAST(coalesce(sum(calls), 0) AS BIGINT) FROM usage_totals WHERE scope = ? AND grain = {EVER}"
            asked = {tag: tx.execute(sql, (number_of(tx, tag),)) for _, tag in self._filters}
            calls = {tag: result.fetchone()[0] for tag, result in asked.items()}
            self._filters.sort(key=lambda label: calls[label[1]])
        self._scope = number_of(tx, self._filters[0][1]) if labels else ALL_SESSIONS

    def days(self) -> list[int]:
        """Return at least the UTC days, counted from 1970, on which the sessions spent anything."""
        grain = GRAINS[1]
        sql = f"SELECT DISTINCT slot / {QUARTERS_A_DAY // grain} FROM usage_totals WHERE scope = ? AND grain = {grain}"
        return [day for (day,) in self._tx.execute(sql, (self._scope,)).fetchall()]

    def in_all(self, edges: Sequence[int]) -> list[Sum]:
        """Return the sums for each period between two of `edges`, which are quarter-hours in order."""
        if len(self._filters) > 1:
            return self.by_labels(edges, [])
        return self._select([], f"(SELECT CAST({self._scope} AS BIGINT) AS scope) s", [], edges)

    def by_labels(self, edges: Sequence[int], names: Sequence[str | None]) -> list[Sum]:
        """Do as `in_all` does, for each combination of values of the labels `names`. None stands for every label."""
        if len(edges) > _MOST_PERIODS_APIECE + 1:
            edges, each_quarter = [edges[0], edges[-1]], True
        else:
            each_quarter = False
        if not self._filters and len(names) == 1 and names[0] is not None:
            number = name_number(self._tx, names[0])
            scopes = f"(SELECT scope, tag FROM usage_scopes WHERE whole = 0 AND name = {number}) s"
            self._confirm(scopes, [])
            labelled = self._select(["s.tag"], scopes, [], edges, each_quarter=each_quarter)
            everyone = f"(SELECT CAST({ALL_SESSIONS} AS BIGINT) AS scope) s"
            return labelled + _remainder(self._select([], everyone, [], edges, each_quarter=each_quarter), labelled)
        scopes, tags = f"({self._label_sets()}) s", [tag for _, tag in self._filters]
        self._confirm(scopes, tags)
        for n, name in enumerate(names):
            which = "<> 0" if name is None else f"= {name_number(self._tx, name)}"
            scopes += f" LEFT JOIN usage_scopes g{n} ON g{n}.scope = s.scope AND g{n}.name {which}"
        columns = [f"g{n}.tag" for n in range(len(names))]
        return self._select(columns, scopes, tags, edges, each_quarter=each_quarter)

    def labels(self, tags: Set[bytes]) -> dict[bytes, tuple[str, str]]:
        """Return the name and value of each tag. The text comes from the header of any session that has the label."""
        scopes = [str(number_of(self._tx, tag)) for tag in tags]
        found: dict[bytes, tuple[str, str]] = {}
        select = (
            "SELECT s.tag, s.label, l.header, l.log, l.base, l.base_count FROM usage_scopes s "
            "LEFT JOIN logs l ON l.log = (SELECT log FROM tags WHERE tags.tag = s.tag LIMIT 1)"
        )
        for start in range(0, len(scopes), _TAGS_PER_QUERY):
            some = ", ".join(scopes[start : start + _TAGS_PER_QUERY])
            for tag, label, *columns in self._tx.execute(f"{select} WHERE s.scope IN ({some})").fetchall():
                with suppress(CorruptLog):
                    header = logs.header_at(*columns)
                    pairs = logs.unpack_header(header).labels.items() if label is None else [unpack_label(tag, label)]
                    found.update((tag, pair) for pair in pairs if logs.tag_of("label", *pair) == tag)
        if is_encrypted(self._tx) and found.keys() != tags:
            raise index_changed()
        return found

    def _confirm(self, scopes: str, values: list[Any]) -> None:
        """Raise if one of `scopes`, which is SQL with the parameters `values`, has been given other labels."""
        if is_encrypted(self._tx):
            sql = f"SELECT scope, whole, tag FROM usage_scopes WHERE scope IN (SELECT scope FROM {scopes})"
            if changed_scopes(self._tx, self._tx.execute(sql, values).fetchall()):
                raise index_changed()

    def _label_sets(self) -> str:
        """Return the query for the whole sets of labels that pass the filters, whose tags are its parameters."""
        if not self._filters:
            return "SELECT DISTINCT scope FROM usage_scopes WHERE whole = 1"
        sql = f"SELECT scope FROM usage_scopes f WHERE whole = 1 AND name = {self._filters[0][0]} AND tag = ?"
        for name, _ in self._filters[1:]:
            sql += f" AND (SELECT tag FROM usage_scopes o WHERE o.scope = f.scope AND o.name = {name}) = ?"
        return sql

    def _select(
        self, columns: list[str], scopes: str, values: list[Any], edges: Sequence[int], *, each_quarter: bool = False
    ) -> list[Sum]:
        """Sum the totals of `scopes`, which is SQL with the parameters `values`, by `columns`, period and kind."""
        grains = (1,) if each_quarter else GRAINS
        ranges = ", ".join(
            f"({start}, {grain}, {first}, {stop})"
            for start, end in pairwise(edges)
            for grain, first, stop in _ranges(start, end, grains)
        )
        if not ranges:
            return []
        match = "t.scope = s.scope AND t.grain = r.grain AND t.slot >= r.first AND t.slot < r.stop"
        # Both forms make the database look up each range in the index, whatever its statistics say.
        totals = f"usage_totals t WHERE {match}"
        if self._dialect == "postgresql":
            totals = f"LATERAL (SELECT * FROM {totals} OFFSET 0) t"
        keys = ", ".join([*columns, "t.slot" if each_quarter else "r.start", "t.kind"])
        found = self._tx.execute(
            f"WITH r (start, grain, first, stop) AS (VALUES {ranges}) "
            f"SELECT {keys}, {_SUMS} FROM {scopes} CROSS JOIN r CROSS JOIN {totals} GROUP BY {keys}",
            values,
        ).fetchall()
        n = len(columns)
        return [Sum(row[:n], row[n], row[n + 1], row[n + 2 :]) for row in found]


def _ranges(start: int, stop: int, grains: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cover the quarter-hours from `start` up to `stop` with the coarsest rows. Yield each grain and range of slots."""
    if start >= stop:
        return
    grain, *finer = grains
    first, last = -(-start // grain), stop // grain
    if first >= last:
        yield from _ranges(start, stop, finer)
        return
    yield grain, first, last
    yield from _ranges(start, first * grain, finer)
    yield from _ranges(last * grain, stop, finer)


def _remainder(everyone: list[Sum], labelled: list[Sum]) -> list[Sum]:
    """Return the sums of the sessions that lack a label, given those of all sessions and of those that have it."""
    taken = summed(((each.quarter, each.kind), each.amounts) for each in labelled)
    signed = [((each.quarter, each.kind), each.amounts) for each in everyone]
    signed += [(key, tuple(map(neg, amounts))) for key, amounts in taken.items()]
    return [Sum((None,), *key, amounts) for key, amounts in summed(signed).items() if amounts[-1]]
