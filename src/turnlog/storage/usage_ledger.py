"""Writing model calls into the store's token totals.

`usage_calls` has one row for each call, under a key that is the same in every store and after any import. So a call
is counted once, however often it arrives. `usage_totals` always holds the sums of those rows, by scope, time and kind.

A *scope* is a set of sessions: all of them, those with one label, or those with one whole set of labels. A *kind* is a
model together with a band of prompt sizes. A *grain* is the number of quarter-hours that one row of totals spans.
"""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import add, neg
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from .batched import all_rows, for_rows, for_values
from .database import Transaction
from .encoding.codec import pack, unpack
from .encryption.database import encrypt
from .encryption.values import found_at
from .logs import tag_of
from .usage_scopes import changed_scopes, name_number, number_of, scope_of_set
from .usage_tables import AMOUNTS

logger = logging.getLogger("turnlog")

K = TypeVar("K")
Amounts: TypeAlias = tuple[int, ...]
"""One number for each of the columns `AMOUNTS`."""

ALL_SESSIONS = 0
DELETED = 0
"""This stands in place of the log for a call whose session has been deleted."""
EVER = 2**28
GRAINS = (EVER, 16, 1)
BANDS = (32_000, 64_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288, 1_000_000)
"""Some prices rise once a prompt is over one of these sizes, so calls on either side of one are summed apart."""

_COLUMNS = f"key, log, scope, quarter, kind, alias, {', '.join(AMOUNTS)}"
_SAVE_CALLS = (
    f"INSERT INTO usage_calls ({_COLUMNS}) VALUES {{rows}} "
    "ON CONFLICT (key) DO UPDATE SET log = excluded.log, scope = excluded.scope, kind = excluded.kind, "
    "alias = excluded.alias"
)
_ADD_TOTALS = (
    "INSERT INTO usage_totals VALUES {rows} ON CONFLICT (scope, grain, slot, kind) DO UPDATE SET "
    + ", ".join(f"{column} = usage_totals.{column} + excluded.{column}" for column in AMOUNTS)
)
_SAVE_SCOPES = (
    "INSERT INTO usage_scopes VALUES {rows} "
    "ON CONFLICT (scope, name) DO UPDATE SET label = excluded.label WHERE excluded.label IS NOT NULL"
)


class Call(NamedTuple):
    """A model call, as the totals keep it. `quarter` is its time, in quarter-hours since 1970.

    An imported call also has an `alias`, which stays the same when another release's converter gives it another key.
    """

    key: bytes
    quarter: int
    model: str
    amounts: Amounts
    alias: bytes | None = None


class Posting(NamedTuple):
    """Calls to count for the session with the number `log`, under `labels`.

    If it is `deleted`, all that was counted for it before moves under `labels` too. A call that is already counted
    for a deleted session is taken over, unless `takes_over` is false. One that another session has stays there.
    """

    log: int
    labels: Mapping[str, str]
    calls: Sequence[Call] = ()
    deleted: bool = False
    takes_over: bool = True


class _Row(NamedTuple):
    log: int
    scope: int
    quarter: int
    kind: int
    alias: bytes | None
    amounts: Amounts


def prompt_size(amounts: Amounts) -> int:
    """Return the number of input tokens, with the cached ones."""
    return amounts[0] + amounts[2] + amounts[3]


def post(tx: Transaction, postings: Sequence[Posting], *, spell_out: bool = False) -> None:
    """Count the postings, in order. The caller must hold `usage_tables.lock`.

    Labels are stored as hashes, since a session's header has their text. The text is stored too for a deleted
    session, and for all with `spell_out`.
    """
    before = _stored(tx, postings)
    rows, models, label_sets, tag_sets = dict(before), {}, {}, {}
    by_log = defaultdict(list)
    for key, stored in before.items():
        by_log[stored.log].append(key)
    for posting in postings:
        tags = [tag_of("label", name, value) for name, value in posting.labels.items()]
        scope = scope_of_set(tx, tags)
        label_sets[scope], tag_sets[scope] = posting.labels, tags
        log = DELETED if posting.deleted else posting.log
        if posting.deleted and posting.log != DELETED:
            for key in by_log[posting.log]:
                rows[key] = rows[key]._replace(log=DELETED, scope=scope)
        for call in posting.calls:
            old = rows.get(call.key)
            if old is None or (old.log == DELETED and posting.takes_over):
                kind = number_of(tx, _kind_tag(call.model, bisect_left(BANDS, prompt_size(call.amounts))))
                rows[call.key] = _Row(log, scope, call.quarter, kind, call.alias, call.amounts)
                models[kind] = call.model
    changed = {key: row for key, row in sorted(rows.items()) if row != before.get(key)}
    if not changed:
        return
    used = {(row.scope, spell_out or row.log == DELETED) for row in changed.values()}
    _save_scopes(tx, {(scope, with_text): label_sets[scope] for scope, with_text in used})
    kinds = [(kind, encrypt(tx, pack(model.encode()), "usage_kinds", kind)) for kind, model in models.items()]
    for_rows(tx, "INSERT INTO usage_kinds VALUES {rows} ON CONFLICT DO NOTHING", kinds)
    for_rows(tx, _SAVE_CALLS, [(key, *row[:-1], *row.amounts) for key, row in changed.items()])
    removed = [before[key] for key in changed if key in before]
    removed += _remove_deleted(tx, [row.alias for row in changed.values() if row.alias and row.log != DELETED])
    _add_to_totals(tx, [*changed.values(), *map(_negated, removed)], tag_sets)


def withdraw(tx: Transaction, logs: Iterable[int]) -> None:
    """Take the calls of these logs out of the totals, because new logs will count them again.

    The caller must hold `usage_tables.lock`.
    """
    gone = _stored(tx, [Posting(log, {}, deleted=True) for log in logs])
    for_values(tx, "DELETE FROM usage_calls WHERE key IN ({rows})", sorted(gone))
    _add_to_totals(tx, [_negated(row) for row in gone.values()], {})


def kept_after(tx: Transaction, key: bytes, limit: int) -> list[tuple[dict[str, str], Call]]:
    """Return the next calls of deleted sessions in the order of their keys, each with the labels that it kept.

    That includes sessions that an older release deleted, and whose calls have not been moved yet.
    """
    gone = "SELECT d.log FROM usage_due d LEFT JOIN logs ON logs.log = d.log WHERE logs.name IS NULL"
    pages = [
        f"SELECT * FROM (SELECT {_COLUMNS} FROM usage_calls WHERE {whose} AND key > ? ORDER BY key LIMIT ?) page"
        for whose in (f"log = {DELETED}", f"log IN ({gone})")
    ]
    found = tx.execute(f"{' UNION ALL '.join(pages)} ORDER BY key LIMIT ?", (key, limit, key, limit, limit)).fetchall()
    labels: defaultdict[int, dict[str, str]] = defaultdict(dict)
    sql = (
        "SELECT s.scope, one.tag, one.label FROM usage_scopes s "
        "JOIN usage_scopes one ON one.whole = 0 AND one.name = s.name AND one.tag = s.tag "
        "WHERE s.scope IN ({rows}) AND one.label IS NOT NULL"
    )
    scopes = _tag_sets(tx, {row[2] for row in found if row[1] == DELETED})
    for scope, tag, label in all_rows(for_values(tx, sql, scopes)):
        labels[scope].update([unpack_label(tag, label)])
    models = models_by_kind(tx)
    return [
        (labels[scope] if log == DELETED else {}, Call(bytes(key), quarter, models[kind], tuple(amounts), alias))
        for key, log, scope, quarter, kind, alias, *amounts in found
    ]


def models_by_kind(tx: Transaction) -> dict[int, str]:
    rows = tx.execute("SELECT kind, model FROM usage_kinds").fetchall()
    return {kind: unpack(found_at(model, "usage_kinds", kind)).decode() for kind, model in rows}


def unpack_label(tag: bytes, stored: bytes) -> tuple[str, str]:
    """Return the name and the value in the column `label` of the row with this `tag`."""
    return msgspec.json.decode(unpack(found_at(stored, "usage_scopes", tag.hex())), type=tuple[str, str])


@lru_cache(maxsize=1024)
def _kind_tag(model: str, band: int) -> bytes:
    return tag_of("kind", model, str(band))


def _stored(tx: Transaction, postings: Sequence[Posting]) -> dict[bytes, _Row]:
    """Return the stored calls that the postings may change."""
    select = f"SELECT {_COLUMNS} FROM usage_calls WHERE"
    keys = [call.key for posting in postings for call in posting.calls]
    logs = {posting.log for posting in postings if posting.deleted} - {DELETED}
    results = for_values(tx, select + " key IN ({rows})", keys) + for_values(tx, select + " log IN ({rows})", logs)
    return {row[0]: _row_of(row) for row in all_rows(results)}


def _remove_deleted(tx: Transaction, aliases: list[bytes]) -> list[_Row]:
    """Remove and return the deleted sessions' calls that have these aliases, since they have been imported again."""
    sql = f"DELETE FROM usage_calls WHERE alias IN ({{rows}}) AND alias IS NOT NULL AND log = {DELETED}"
    return [_row_of(row) for row in all_rows(for_values(tx, f"{sql} RETURNING {_COLUMNS}", aliases))]


def _row_of(columns: Sequence[Any]) -> _Row:
    _, log, scope, quarter, kind, alias, *amounts = columns
    return _Row(log, scope, quarter, kind, alias, tuple(amounts))


def _negated(row: _Row) -> _Row:
    return row._replace(amounts=tuple(map(neg, row.amounts)))


def _save_scopes(tx: Transaction, label_sets: Mapping[tuple[int, bool], Mapping[str, str]]) -> None:
    """Describe each whole set of labels, and each label in one. The keys say whether to store the labels' text."""
    rows: dict[tuple[int, int], tuple[bytes, int, bytes | None]] = {}
    for (scope, with_text), labels in sorted(label_sets.items()):
        if not labels:
            rows[scope, 0] = b"", 1, None
        for name, value in labels.items():
            tag, number = tag_of("label", name, value), name_number(tx, name)
            rows[scope, number] = tag, 1, None
            if with_text or (number_of(tx, tag), number) not in rows:
                text = pack(msgspec.json.encode([name, value])) if with_text else None
                rows[number_of(tx, tag), number] = tag, 0, encrypt(tx, text, "usage_scopes", tag.hex())
    for_rows(tx, _SAVE_SCOPES, [(*key, *rest) for key, rest in rows.items()])


def _tag_sets(tx: Transaction, scopes: set[int]) -> dict[int, list[bytes]]:
    """Return the tags of each whole set of labels. One that was edited is left out, so that it bills no other user."""
    sql = "SELECT scope, whole, tag FROM usage_scopes WHERE scope IN ({rows}) AND name <> 0"
    rows = all_rows(for_values(tx, sql, scopes))
    changed, tags = changed_scopes(tx, rows), defaultdict(list)
    if changed:
        logger.error("the labels of some token totals were changed in the database, and are not used")
    for scope, _, tag in rows:
        if scope not in changed:
            tags[scope].append(tag)
    return tags


def _add_to_totals(tx: Transaction, rows: list[_Row], known: dict[int, list[bytes]]) -> None:
    """Add calls, some with negative amounts, to every total that they belong to. Remove totals that become empty.

    `known` has the tags of some of their scopes, which then need not be read.
    """
    wider: defaultdict[int, list[int]] = defaultdict(lambda: [ALL_SESSIONS])
    for scope, tags in (known | _tag_sets(tx, {row.scope for row in rows} - known.keys())).items():
        wider[scope] += [number_of(tx, tag) for tag in tags]
    exact = summed(((row.scope, row.quarter, row.kind), row.amounts) for row in rows)
    totals = summed(
        ((each, grain, quarter // grain, kind), amounts)
        for (scope, quarter, kind), amounts in exact.items()
        for each in (scope, *wider[scope])
        for grain in GRAINS
    )
    for_rows(tx, _ADD_TOTALS, [(*key, *amounts) for key, amounts in sorted(totals.items()) if any(amounts)])
    if reduced := [key for key, amounts in totals.items() if amounts[-1] < 0]:
        for key in reduced:
            tx.execute(
                "DELETE FROM usage_totals WHERE scope = ? AND grain = ? AND slot = ? AND kind = ? AND calls = 0", key
            )
        unused = "NOT EXISTS (SELECT 1 FROM usage_totals t WHERE t.scope = usage_scopes.scope)"
        for_values(tx, f"DELETE FROM usage_scopes WHERE scope IN ({{rows}}) AND {unused}", {key[0] for key in reduced})
        in_use = f"SELECT kind FROM usage_totals WHERE scope = {ALL_SESSIONS} AND grain = {EVER}"
        tx.execute(f"DELETE FROM usage_kinds WHERE kind NOT IN ({in_use})")


def summed(pairs: Iterable[tuple[K, Amounts]]) -> dict[K, Amounts]:
    """Return the sum of the amounts for each key."""
    sums: dict[K, Amounts] = {}
    for key, amounts in pairs:
        sums[key] = tuple(map(add, sums[key], amounts)) if key in sums else amounts
    return sums
