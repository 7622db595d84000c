"""Running a statement for many things, such as a fork's ancestors or a page of sessions, in a few round trips."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from .database import Database, Result, Transaction

T = TypeVar("T")

_BATCH = 128
_ROWS_PER_STATEMENT = 250


def answers(
    db: Database, sql: str, asked: Iterable[tuple[T, Sequence[Any]]], *, alone: int = 0
) -> Iterator[tuple[T, list[Any]]]:
    """Yield each thing with the rows that its parameters give. No transaction is open between two of them.

    The first `alone` are asked for one at a time, for a caller that seldom needs more than those.
    """
    asked = iter(asked)
    for thing, parameters in islice(asked, alone):
        yield thing, db.query(sql, parameters)
    while batch := list(islice(asked, _BATCH)):
        if len(batch) == 1:
            found = [db.query(sql, batch[0][1])]
        else:
            with db.reading() as tx:
                results = [tx.execute(sql, parameters) for _, parameters in batch]
                found = [result.fetchall() for result in results]
        yield from zip([thing for thing, _ in batch], found, strict=True)


def for_rows(tx: Transaction, sql: str, rows: Iterable[Sequence[Any]]) -> list[Result]:
    """Run a statement in which `{rows}` stands for a list of rows, as many times as it takes to pass them all."""
    rows, results = list(rows), []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        results.append(tx.execute(sql.format(rows=marks), [value for row in some for value in row]))
    return results


def for_values(tx: Transaction, sql: str, values: Iterable[Any], *rest: object) -> list[Result]:
    """Do as `for_rows` does, for a statement with `IN ({rows})`. Any later parameters of the statement are `rest`."""
    values, results = list(values), []
    for start in range(0, len(values), _ROWS_PER_STATEMENT):
        some = values[start : start + _ROWS_PER_STATEMENT]
        results.append(tx.execute(sql.format(rows=", ".join("?" * len(some))), [*some, *rest]))
    return results


def all_rows(results: list[Result]) -> list[Any]:
    return [row for result in results for row in result.fetchall()]
