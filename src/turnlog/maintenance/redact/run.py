"""Removing a secret from a whole store. If it may remain anywhere, the redaction raises and says where."""

from collections.abc import Iterator

from ...log.errors import StorageError
from ...log.values import FrozenDict
from ...runtime.listeners import Listeners
from ...sessions.ownership.live_sessions import LiveSessions
from ...storage import disk_space, event_rewrites, mirrors, usage_tables
from ...storage.database import Database
from ...storage.event_rewrites import Change
from ...storage.logs import LogRow
from ...storage.store_scans import Progress, id_of
from ..mirrors import OUT_OF_DATE, failure_of, left_behind, tell
from ..rewrite import rewrite
from ..usage.counting import catch_up
from ..usage.kept import redact_kept_calls
from .plan import FamilyPlan
from .report import Redacted, RedactionIncomplete
from .secret import Secret

_MOST_NAMED = 5
_FILES, _PLUGIN = "(the store's files)", "(a plugin)"
_KEPT_USAGE = "(the usage of deleted sessions)"


def redact(live_sessions: LiveSessions, text: str, *, dry_run: bool, progress: Progress | None) -> Redacted:
    """Remove `text` from every family of logs, then from plugins' mirrors, and last from the store's free space."""
    db, secret = live_sessions.db, Secret(text)
    sessions: list[str] = []
    unreached: dict[str, str] = {}

    def plan(family: list[LogRow]) -> dict[int, Change]:
        planned = FamilyPlan(db, secret, family)
        changes = planned.changes()
        unreached.update(planned.unreached)
        return changes

    outdated = mirrors.outdated(db)
    for root in _roots(db, progress):
        changed, blocked = rewrite(live_sessions, root, plan, dry_run=dry_run)
        ids = [id_of(row) for row in changed if row.name is not None]
        sessions += ids
        failures = tell(live_sessions.store_listeners.rewritten, () if dry_run else ids)
        unreached |= blocked | {id: secret.without(why) for id, why in failures.items()}
    try:
        if not dry_run and usage_tables.is_set_up(db):
            catch_up(db)  # This drops the models and labels that the rewritten logs no longer have.
        if redact_kept_calls(db, secret.renamed, dry_run=dry_run):
            sessions.append(_KEPT_USAGE)
    except StorageError as error:
        unreached[_KEPT_USAGE] = f"could not be cleaned: {str(error).rstrip('.')}"
    for found in _ask_plugins(live_sessions.store_listeners.redacted, secret, text, dry_run):
        sessions = list(dict.fromkeys([*sessions, *found.sessions]))
        unreached |= found.unreached
    unreached = dict.fromkeys(left_behind(db, outdated), OUT_OF_DATE) | unreached
    try:
        if not dry_run:  # Even if nothing was found: an earlier run, or a deletion, may have left it in the files.
            disk_space.reclaim(db)
    except StorageError as error:
        unreached[_FILES] = f"could not be cleaned: {str(error).rstrip('.')}"
    unreached = {secret.without(id): why for id, why in unreached.items()}
    report = Redacted(tuple(map(secret.without, sessions)), FrozenDict(unreached), dry_run)
    if unreached:
        named = [f"{id!r} {why}" for id, why in list(unreached.items())[:_MOST_NAMED]]
        more = f"; and {len(unreached) - _MOST_NAMED} more" if len(unreached) > _MOST_NAMED else ""
        raise RedactionIncomplete(
            f"the secret may still be stored: {'; '.join(named)}{more}. Deal with each, and redact again.", report
        )
    return report


def _roots(db: Database, progress: Progress | None) -> Iterator[int]:
    """Yield the first log of every family, and then of those that were made meanwhile.

    One of those may be a copy of a log that had not been reached yet, as a sub-agent's session is.
    """
    roots = event_rewrites.roots(db)
    for done, root in enumerate(roots, 1):
        yield root
        if progress is not None:
            progress(done, len(roots))
    yield from sorted(set(event_rewrites.roots(db)) - set(roots))


def _ask_plugins(listeners: Listeners, secret: Secret, text: str, dry_run: bool) -> Iterator[Redacted]:
    """Call each `store/redacted` listener, and yield its report. One that raises is reported as unreached."""
    for listener in listeners.current:
        try:
            found = listener(text, dry_run)
        except Exception as error:
            found = Redacted((), FrozenDict({_PLUGIN: failure_of(listeners, error)}), dry_run)
        if isinstance(found, Redacted):
            reasons = {place: secret.without(why) for place, why in found.unreached.items()}
            yield Redacted(found.sessions, FrozenDict(reasons), dry_run)
