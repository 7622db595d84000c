"""Finding sessions by the words of their titles and ids.

Titles are stored encoded, and perhaps encrypted, so the database cannot match them. The list is walked instead. One
request walks a bounded part of it, and its cursor says where to go on.
"""

import unicodedata

from msgspec.structs import replace

from ..sessions.read.pages import SessionList, SessionRow, cursor_after
from . import wire
from .call import Call

MOST_WALKED = 10_000
_BATCH = 1000


def matching(call: Call, query: wire.ListQuery) -> SessionList:
    """Return a page of the sessions whose title or id holds every word of `query.q`. It may be short, or empty."""
    words = _folded(query.q).split()
    found: list[SessionRow] = []
    cursor = query.cursor
    for _ in range(MOST_WALKED // _BATCH):
        batch = call.sessions(replace(query, limit=_BATCH), cursor)
        for row in batch:
            text = _folded(f"{row.values.get('title') or ''} {row.id}")
            if all(word in text for word in words):
                if len(found) == query.limit:
                    return SessionList(found, cursor_after(found[-1]))
                found.append(row)
        if (cursor := batch.next_cursor) is None:
            break
    return SessionList(found, cursor)


def _folded(text: str) -> str:
    """Return `text` without its case and its accents."""
    if text.isascii():
        return text.lower()
    return "".join(each for each in unicodedata.normalize("NFKD", text).casefold() if not unicodedata.combining(each))
