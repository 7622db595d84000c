"""The query behind `store.list`. It walks one index, and reads no events."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

from ..log.errors import CorruptLog
from . import session_tags, waiting_titles
from .batched import all_rows, for_values
from .confirmation import confirmed_ids
from .database import Database, Transaction
from .encryption.database import decrypter, is_encrypted, rows_as_stored
from .logs import IDLE, SUSPENDED, UNFINISHED, unpack_header
from .segment_table import query_in
from .submissions import Stage
from .tag_filters import has_tags, rank, rarest
from .upgrade import ask_upgraded

Status: TypeAlias = Literal["idle", "queued", "running", "interrupted", "suspended"]
Position: TypeAlias = tuple[int, int]
"""A row's `touched` and `log`, which order the list."""
Listed: TypeAlias = tuple[
    int, int, bytes, bytes, int, int, str | None, bytes | None, int | None, bytes | None, str | None
]
"""`touched`, `log`, `name`, `header`, `count`, `state`, `owner`, the summary shelf's body and format, the packed tags,
and the waiting title."""

STATES: dict[Status, int | None] = {
    "idle": IDLE,
    "queued": None,
    "running": UNFINISHED,
    "interrupted": UNFINISHED,
    "suspended": SUSPENDED,
}
"""The value of `logs.state` for each status. A queued session can have any."""
_LARGEST_BATCH = 1000
_FEW_SESSIONS = 250
CURRENT_STAGE = "(SELECT stage FROM submissions s WHERE s.log = l.log AND stage IS NOT NULL ORDER BY number LIMIT 1)"


class Filter(NamedTuple):
    """What a session must be to be listed or searched: it has all of `tags`, and `status` unless that is None."""

    tags: list[bytes]
    status: Status | None = None
    roots: bool = False

    @property
    def has_rare_status(self) -> bool:
        """Whether the status is one that few sessions have, and that an index finds."""
        return self.status not in (None, "idle")

    @property
    def status_condition(self) -> str:
        """This is the SQL for as much of the status of the log `l` as the tables say. `accepts` decides the rest."""
        if self.status is None:
            return "1 = 1"
        if self.status == "queued":
            return "l.log IN (SELECT log FROM submissions WHERE stage IS NOT NULL)"
        # `l.state > 0` repeats the condition of the partial index, so that the database can use it.
        return "l.state = 0" if self.status == "idle" else f"l.state > 0 AND l.state = {STATES[self.status]}"

    def accepts(
        self, header: bytes, state: int, owner: str | None, stage: Stage | None, is_alive: Callable[[str], bool]
    ) -> bool:
        """Return whether a session that has the tags also matches the rest."""
        if self.status is not None and self.status != status_of(state, owner, stage, is_alive):
            return False
        return not self.roots or _is_root(header)


def list_logs(db: Database, limit: int, after: Position | None, wanted: Filter) -> list[tuple[Listed, Status]]:
    """Return up to `limit` sessions that come after `after`, the most recently touched first, each with its status.

    Whether an unfinished session is running depends on whether its owner is alive, which the tables do not say.
    Nor do they say which sessions are `roots`. So either filter may take several queries to fill the page.

    A submission, a tag and a waiting title each raise a log's `mail`, which is the last column of a page's rows. So
    most sessions need no look for them.
    """
    found: list[tuple[Any, Status]] = []
    with db.reading() as tx:
        is_alive = cache(partial(db.is_alive, tx))
        upgraded = ask_upgraded(db, tx)  # It shares a round trip with the first page.
        has_queue = cache(lambda: bool(upgraded.fetchall()))
        if wanted.status == "queued" and not has_queue():
            return []
        batch, by_tag = limit, bool(wanted.tags)
        if by_tag and wanted.has_rare_status:
            by_tag = not rank(query_in(tx), wanted.tags, _FEW_SESSIONS).common
        while len(found) < limit:
            query = _query(batch, after, wanted, by_tag=by_tag, encrypted=is_encrypted(db))
            rows = rows_as_stored(tx, *query) if is_encrypted(db) else tx.execute(*query).fetchall()
            sound = _confirmed(db, tx, rows, wanted.tags) if is_encrypted(db) else rows
            stages = _stages(tx, [row[1] for row in rows if row[-1]]) if has_queue() else {}
            matching = [row for row in sound if wanted.accepts(row[3], row[5], row[6], stages.get(row[1]), is_alive)]
            found += [(row, status_of(row[5], row[6], stages.get(row[1]), is_alive)) for row in matching]
            if len(rows) < batch:
                break
            after, batch = rows[-1][:2], max(limit, min(2 * batch, _LARGEST_BATCH))
        del found[limit:]
        changed = [row[1] for row, _ in found if row[-1]]
        packed_tags, titles = session_tags.load_packed(db, tx, changed), waiting_titles.load(tx, changed)
    return [(row[:9] + (packed_tags.get(row[1]), titles.get(row[1])), actual) for row, actual in found]  # noqa: RUF005


def _stages(tx: Transaction, logs: list[int]) -> dict[int, Stage | None]:
    """Return the stage of each log's current submission."""
    return dict(all_rows(for_values(tx, f"SELECT log, {CURRENT_STAGE} FROM logs l WHERE log IN ({{rows}})", logs)))


def _confirmed(db: Database, tx: Transaction, rows: list[Any], tags: list[bytes]) -> list[Any]:
    """Return those of an encrypted store's rows that really have `tags`, decrypted, and each named after its header.

    A session whose header is damaged could be anyone's. It passes no filter, and has only its `name` to show.
    """
    decrypt = decrypter(tx)
    headers = {row[1]: decrypt(row[3], ("header", row[1], row[9], row[10])) for row in rows}
    ids, sound = confirmed_ids(db, tx, headers, tags), []
    for touched, log, _, _, count, state, owner, summary, format, _, _, mail in rows:
        if log in ids:
            name, shelf = ids[log].encode(), summary and decrypt(summary, ("checkpoints", log))
            sound.append((touched, log, name, headers[log], count, state, owner, shelf, format, mail))
        elif not tags:
            (name,) = tx.execute("SELECT name FROM logs WHERE log = ?", (log,)).fetchone()
            sound.append((touched, log, name, b"", count, state, owner, None, None, 0))
    return sound


def _is_root(header: bytes) -> bool:
    try:
        return unpack_header(header).is_root
    except CorruptLog:  # A damaged session must not vanish from the list.
        return True


def status_of(state: int, owner: str | None, stage: Stage | None, is_alive: Callable[[str], bool]) -> Status:
    """Return a session's status from its row's `state` and `owner`, and the `stage` of its current submission."""
    if state == UNFINISHED and owner is not None and is_alive(owner):
        return "running"
    if stage is not None and stage != "waiting":
        return "queued"
    if state == UNFINISHED:
        return "interrupted"
    return "idle" if state == IDLE else "suspended"


def _query(
    limit: int, after: Position | None, wanted: Filter, *, by_tag: bool, encrypted: bool
) -> tuple[str, list[Any]]:
    """Return the SQL for one page, and its parameters. With `by_tag`, it walks the sessions of the rarest tag."""
    tags = wanted.tags
    # CROSS JOIN fixes the order of the loops in SQLite, so that the tag's index gives the order.
    source, order = ("tags t CROSS JOIN logs l", "t") if by_tag else ("logs l", "l")
    where: list[str] = ["l.name IS NOT NULL", wanted.status_condition]
    values: list[Any] = [*tags]
    if not by_tag:
        where += [has_tags(tags, "l.log")]
    elif len(tags) == 1:
        where += ["t.tag = ? AND l.log = t.log"]
    else:
        where += [f"t.tag = {rarest(tags, _FEW_SESSIONS)} AND l.log = t.log", has_tags(tags, "l.log")]
        values += tags
    if after is not None:
        where += [f"({order}.touched, {order}.log) < (?, ?)"]
        values += after
    sql = (
        f"SELECT l.touched, l.log, {'NULL' if encrypted else 'l.name'}, l.header, l.count, l.state, l.owner, "
        f"c.body, c.format, {'l.base, l.base_count, ' if encrypted else ''}l.mail "
        f"FROM {source} LEFT JOIN checkpoints c ON c.log = l.log AND c.shelf = '' WHERE {' AND '.join(where)} "
        f"ORDER BY {order}.touched DESC, {order}.log DESC LIMIT ?"
    )
    return sql, [*values, limit]
