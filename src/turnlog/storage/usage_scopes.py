"""The numbers of the token totals' scopes, and confirming the rows of `usage_scopes` that describe them.

A scope's number is a hash of its labels. In an encrypted store that hash is keyed, so a row that has been given other
labels no longer matches its number.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..log.errors import CorruptLog
from .database import Transaction
from .encryption.database import is_encrypted, keyed_hash
from .logs import tag_of


def number_of(tx: Transaction, tag: bytes) -> int:
    """Return a hash as an integer that a database can hold. For a label's tag, this is that label's scope."""
    return int.from_bytes(keyed_hash(tx, tag)[:8], signed=True)


def name_number(tx: Transaction, name: str) -> int:
    return number_of(tx, tag_of("name", name))


def scope_of_set(tx: Transaction, tags: Iterable[bytes]) -> int:
    """Return the scope of the sessions that have exactly the labels with these tags."""
    return number_of(tx, tag_of("labels", *sorted(tag.hex() for tag in tags)))


def changed_scopes(tx: Transaction, rows: Iterable[Any]) -> set[int]:
    """Return the scopes that were edited, given the `scope`, `whole` and `tag` of all of their rows.

    A plain store's rows are trusted.
    """
    if not is_encrypted(tx):
        return set()
    changed, sets = set(), defaultdict(list)
    for scope, whole, tag in rows:
        if not isinstance(tag, bytes) or (not whole and number_of(tx, tag) != scope):
            changed.add(scope)
        elif whole:
            sets[scope].append(tag)
    # The one row of the set of no labels has an empty tag.
    return changed | {scope for scope, tags in sets.items() if scope_of_set(tx, filter(None, tags)) != scope}


def index_changed() -> CorruptLog:
    return CorruptLog("the index of labels does not match the sessions")
