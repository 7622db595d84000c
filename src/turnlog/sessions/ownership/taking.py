"""Recording this store as the owner of a log, whether that is stored or new.

The usual cases share a transaction with whatever else the store is writing. The rest get one of their own.
"""

from typing import NamedTuple

from ...log.arguments import check_range
from ...storage import inbox, logs
from ...storage.database import Database
from ...storage.inbox import InboxEntry
from ...storage.openings import Claim, Opened
from ...storage.restore_detection import ask_generation
from ..write.forked_calls import share_kept_calls
from ..write.new_log import NewLog, Seed, check_blobs
from ..write.write_behind import Committer


class Wanted(NamedTuple):
    """A stored session to take, and what it must be like."""

    id: str
    expect_seq: int | None
    check: logs.Check


def claim_for(db: Database, wanted: Wanted, known: int) -> Claim | None:
    """Return the claim that takes a log in a shared transaction, or None if only `take` will do.

    The caller has the history of the log's first `known` events at hand.
    """
    if wanted.expect_seq is not None:
        check_range("expect_seq", wanted.expect_seq, 0)
    tags = logs.tags_that_pass(wanted.check)
    return None if tags is None else Claim(logs.name_of(wanted.id), db.owner(), tags, wanted.expect_seq, known)


def take(db: Database, wanted: Wanted) -> tuple[Opened, list[InboxEntry]]:
    """Take a log and the waiting entries of its inbox, unless it has a living owner or is not as wanted."""
    owner = db.owner()
    with db.writing() as tx:
        generation = ask_generation(db, tx)
        row = logs.acquire(db, tx, wanted.id, owner, wanted.expect_seq, wanted.check)
        (inbox_entries,) = inbox.take_at_resume(tx, [row])
        return Opened(row, generation()), inbox_entries


def save_new(db: Database, committer: Committer, new: NewLog, seed: Seed) -> Opened:
    """Store a finished new log. Raise `SessionExists` if its id is taken."""
    header, creation = new.buffer.header, new.as_creation()
    if creation is not None and isinstance(answer := committer.open(header.id, creation), Opened):
        return answer
    with db.writing() as tx:
        generation = ask_generation(db, tx)
        if header.parent_call is not None and header.parent_session is not None:
            # A deletion of the parent then either finds this sub-agent, or has made this fail.
            logs.lock_named(db, tx, header.parent_session, logs.labelled(header.labels))
        row = new.save(tx)
        if new.parent is not None:
            share_kept_calls(tx, new.buffer, new.parent)
        elif new.buffer.count:
            check_blobs(tx, row, seed)
        return Opened(row, generation())
