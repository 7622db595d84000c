"""One transaction for everything that a store has waiting: the commits of several logs, and the openings of others."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from ..log.errors import StorageError, StoreBusy
from . import commits, logs, openings, plain_commits
from .commits import Addressed, Receipt
from .database import AnswerLost, Database, Transaction, is_pipelined, writing_unsynced
from .openings import Answer, Claim, Opening

_PATIENCE = 0.1
"""The seconds that a group waits for a row. The server takes longer to declare a deadlock, so the group gives way."""


@dataclass(slots=True)
class Group:
    """The writes that share a transaction. `write` fills in the outcome of each as soon as that is certain."""

    commits: list[Addressed]
    openings: list[Opening]
    receipts: dict[Addressed, Receipt | None] = field(default_factory=dict)
    """Each is as `commits.write` returns it."""
    answers: dict[Opening, Answer] = field(default_factory=dict)


def write(db: Database, group: Group) -> None:
    """Write a group. If a write fails, this raises, but those that can land without it still do."""
    # A fixed order keeps two processes from locking rows crosswise.
    group.commits.sort(key=lambda each: each.log)
    _write_or_split(db, group)


def _write_or_split(db: Database, group: Group) -> None:
    """Write a group, or else each half of it, since one damaged log or one huge commit can fail a transaction."""
    try:
        _write_shared(db, group)
    except StorageError as error:
        members: list[Addressed | Opening] = [*group.commits]
        members += [each for each in group.openings if each not in group.answers]
        if isinstance(error, StoreBusy) or len(members) < 2 or not _takes_writes(db):
            raise
        _note_doubt(group)
        middle, failures = len(members) // 2, []
        for half in (members[:middle], members[middle:]):
            half_commits = [each for each in half if isinstance(each, Addressed)]
            half_openings = [each for each in half if not isinstance(each, Addressed)]
            try:
                _write_or_split(db, Group(half_commits, half_openings, group.receipts, group.answers))
            except StorageError as failure:
                failures.append(failure)
        if failures:
            raise failures[0] from failures[0].__cause__


def _takes_writes(db: Database) -> bool:
    """Return whether an empty transaction succeeds. If not, the fault lies with no member of a group."""
    with suppress(StorageError):
        with db.writing(repeatable=True):
            pass
        return True
    return False


def _note_doubt(group: Group) -> None:
    for each in group.commits:
        each.commit.in_doubt = True


def _write_shared(db: Database, group: Group) -> None:
    """Try the whole group. Where writers lock single rows, a log that stays locked is left out, and holds up none."""
    try:
        if is_pipelined(db) and _takes_one_round_trip(group):
            _write_in_one_round_trip(db, group)
        if group.openings or group.commits:
            _write_together(db, group)
    except StoreBusy:
        if not db.for_update:
            raise
        group.answers |= dict.fromkeys(group.openings)
        if group.commits:
            _write_unlocked(db, group)


def _takes_one_round_trip(group: Group) -> bool:
    return all(map(plain_commits.is_plain, group.commits)) and all(type(each) is Claim for each in group.openings)


def _write_in_one_round_trip(db: Database, group: Group) -> None:
    """Commit before looking at any result. Only the writes that did not land, or may not have, stay in the group."""
    with _transaction(db, group) as tx:
        read_answers = openings.send(db, tx, group.openings)
        readers = {each: plain_commits.send(tx, each) for each in group.commits}
    try:
        group.answers |= read_answers()
        group.openings = []
        group.receipts |= {each: receipt for each, read in readers.items() if (receipt := read()) is not None}
        group.commits = [each for each in group.commits if each not in group.receipts]
    except AnswerLost:
        _note_doubt(group)


def _write_together(db: Database, group: Group) -> None:
    with _transaction(db, group) as tx:
        commits.protect_blobs(tx, group.commits)
        read_answers = openings.send(db, tx, group.openings)
        receipts = commits.write_all(db, tx, group.commits)
        answers = read_answers()
    group.receipts |= receipts
    group.answers |= answers


def _write_unlocked(db: Database, group: Group) -> None:
    """Write the commits whose rows nobody else has locked."""
    with db.writing(repeatable=True) as tx:
        commits.protect_blobs(tx, group.commits)
        locked = logs.locked_by_others(db, tx, [each.log for each in group.commits])
        receipts = commits.write_all(db, tx, [each for each in group.commits if each.log not in locked])
    group.receipts |= receipts


def _transaction(db: Database, group: Group) -> AbstractContextManager[Transaction]:
    if db.for_update:
        # An opening must not land after its caller has given up on it, so the backend has to find out.
        return db.writing(timeout=_PATIENCE, repeatable=not group.openings)
    only_claims = all(type(each) is Claim for each in group.openings)
    if only_claims and all(each.commit.only_releases for each in group.commits):
        return writing_unsynced(db)
    return db.writing(repeatable=not group.openings)
