"""Mirrors: the copies of sessions that plugins keep outside the store, which redaction and deletion must reach too.

A plugin that is attached hears of each change through its listeners. One that is not finds out later from
`Mirrors`.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping

from ..log.errors import InvalidInput
from ..runtime.listeners import Listeners
from ..runtime.sync_async import twin
from ..sessions.read.views import Reader, stored_log_of
from ..storage import mirrors
from ..storage.database import Database
from ..storage.mirrors import MirrorState

logger = logging.getLogger("turnlog")

OUT_OF_DATE = "is a plugin's copy of a session that has been changed or deleted, so run the plugin or remove the copy"


class Mirrors:
    """The store's record of mirrors. A place is any text that names a mirror, such as a file's absolute path."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def record(self, copies: Mapping[str, Reader]) -> None:
        """Note, durably, that each place holds the events of the given session or view of this store."""
        if not isinstance(copies, Mapping) or not all(isinstance(source, Reader) for source in copies.values()):
            raise InvalidInput("record takes a dict from each copy's place to the session or view that it is of.")
        rows = {}
        for place, source in copies.items():
            stored = stored_log_of(source)
            # Its log number would mean some other session here, whose deletion would then be the one reported.
            if stored.db is not self._db:
                raise InvalidInput(f"session {stored.header.id!r} was opened through another store. Record it there.")
            rows[_checked(place)] = stored.row
        if rows:
            mirrors.record(self._db, rows)

    def forget(self, place: str) -> None:
        """Note that there is no longer a mirror at `place`."""
        mirrors.forget(self._db, _checked(place))

    def state(self, place: str) -> MirrorState | None:
        """Return what has become of the session since `place` was recorded, or None if it never was.

        A session that has only been appended to is still "current".
        """
        return mirrors.state(self._db, _checked(place))

    def outdated(self) -> dict[str, MirrorState]:
        """Return the places whose sessions any process has since rewritten or deleted."""
        return mirrors.outdated(self._db)

    arecord, aforget, astate, aoutdated = twin(record), twin(forget), twin(state), twin(outdated)


def _checked(place: object) -> str:
    if not isinstance(place, str) or re.search(r"[\0\ud800-\udfff]", place):
        raise InvalidInput(f"a mirror's place must be a string of valid Unicode with no NUL, not {place!r:.60}.")
    return place


def tell(listeners: Listeners, ids: Iterable[str]) -> dict[str, str]:
    """Call every listener for each session, and return why any of them failed, by session id."""
    failures = {}
    for id in ids:
        for listener in listeners.current:
            try:
                listener(id)
            except Exception as error:
                failures[id] = failure_of(listeners, error)
    return failures


def failure_of(listeners: Listeners, error: Exception) -> str:
    """Return the reason to report for a session whose listener raised `error`."""
    return f"may still have a copy, because a {listeners.name} listener failed: {str(error).rstrip('.')}"


def left_behind(db: Database, before: Mapping[str, MirrorState]) -> list[str]:
    """Return the places of the outdated mirrors to report, given those that were outdated `before` the change.

    A mirror that is not a file on this machine may be long gone, so it is reported only once.
    """
    return [place for place in mirrors.outdated(db) if place not in before or os.path.exists(place)]


def warn_of(places: Iterable[str]) -> None:
    for place in places:
        logger.warning("%s %s.", place, OUT_OF_DATE)
