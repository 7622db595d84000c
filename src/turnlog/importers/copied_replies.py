"""Counting a reply once, though Claude Code copies it into the file of each session that is resumed or forked.

The first session that is stored with a reply keeps its usage. A copy keeps its original's time and folder, so only
that folder's sessions that were still active then are read, and only the last few folders are remembered.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..log.admission import Draft
from ..log.chunks import Run
from ..log.errors import CorruptLog, SessionNotFound
from ..log.events import Selection
from ..log.header import SessionHeader
from ..sessions.ownership.bulk_import import Loader
from ..sessions.write.new_log import Checked
from ..storage import logs
from ..storage.database import Database
from ..storage.session_list import Filter, Position, list_logs
from ..storage.stored_log import StoredLog

_LABELS = {"imported": "claude-code"}
_REPLIES = Selection(frozenset(["assistant/message"]))
_FOLDERS = 4
_PAGE = 50


@dataclass
class _Folder:
    """The replies that are known in one working folder."""

    owners: dict[int, str] = field(default_factory=dict)
    """This maps the hash of a reply to the id of the session that counts it."""
    known: set[str] = field(default_factory=set)
    listed_to: Position | None = None
    has_older_sessions: bool = False
    """This is true if some stored reply has no `usageKey`, as those that 0.1.0 imported do not."""
    exhausted: bool = False


class CopiedReplies:
    """One import's knowledge of which session counts each reply."""

    def __init__(self, db: Database, loader: Loader) -> None:
        self._db, self._loader = db, loader
        self._folder = lru_cache(_FOLDERS)(self._unread_folder)

    def marked(self, header: SessionHeader, events: Iterable[Checked | Run]) -> Iterable[Checked | Run]:
        """Return a session's new events, with each reply that another session counts marked as a copy."""
        return self._mark(self._folder(header.cwd), header, events) if header.labels == _LABELS else events

    def forget(self) -> None:
        """Forget every reply, because a session whose replies were noted could not be stored."""
        self._folder.cache_clear()

    def _unread_folder(self, cwd: str | None) -> _Folder:
        # The folder may have been forgotten while some of its sessions were still waiting to be saved.
        self._loader.save_folder(cwd)
        return _Folder()

    def _mark(self, folder: _Folder, header: SessionHeader, events: Iterable[Checked | Run]) -> Iterator[Checked | Run]:
        id = header.id
        self._load(folder, header)
        folder.known.add(id)
        for event in events:
            if not isinstance(event, Run) and event[0].type == "assistant/message" and "usageKey" in event[0].data:
                draft, time, index = event
                owner = folder.owners.get(_older_key(draft.data, time)) if folder.has_older_sessions else None
                if folder.owners.setdefault(hash(draft.data["usageKey"]), owner or id) != id:
                    yield Draft(draft.type, as_copy(draft.data), draft.size, draft.blobs), time, index
                    continue
            yield event

    def _load(self, folder: _Folder, header: SessionHeader) -> None:
        """Read the folder's stored sessions, newest first, back to the time at which this one starts."""
        tags, since = logs.tags_of(header.cwd, None, _LABELS), header.created_at * 1000
        while not folder.exhausted and (folder.listed_to is None or folder.listed_to[0] >= since):
            page = list_logs(self._db, _PAGE, folder.listed_to, Filter(tags))
            for (touched, log, name, *_), _ in page:
                folder.listed_to = touched, log
                if (id := name.decode(errors="replace")) not in folder.known:
                    with suppress(CorruptLog, SessionNotFound):
                        _note_replies(folder, StoredLog.find(self._db, id))
                if touched < since:
                    return
            folder.exhausted = len(page) < _PAGE


def as_copy(reply: Any) -> dict[str, Any]:
    """Return a reply's data with its usage set aside, so that no total counts it."""
    data = {"copiedUsage" if name == "usage" else name: value for name, value in reply.items()}
    return data | {"usageCounted": True}


def _note_replies(folder: _Folder, stored: StoredLog) -> None:
    header = stored.header
    if header.labels != _LABELS:
        return
    for event in stored.events(header.inherited_event_count, stored.row.count, _REPLIES):
        if event.data.get("usage"):
            key = event.data.get("usageKey")
            folder.has_older_sessions = folder.has_older_sessions or key is None
            folder.owners.setdefault(_older_key(event.data, event.time) if key is None else hash(key), header.id)


def _older_key(reply: Any, time: int) -> int:
    """Identify a reply without its `usageKey`."""
    return hash((time, *(block.get("text") or block.get("id") for block in reply["content"])))
