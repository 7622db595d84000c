"""Running one query for each of many things, such as a fork's ancestors, in a few round trips."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from .database import Database

T = TypeVar("T")

_BATCH = 128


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
