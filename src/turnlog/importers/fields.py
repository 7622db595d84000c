"""Values that every format has, in turnlog's form."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from ..log.errors import InvalidInput
from ..log.header import SessionHeader, is_time, new_header


def header_of(format: str, id: Any, created_at: Any, *, cwd: Any = None, parent: Any = None) -> SessionHeader:
    """A header labelled with its format. A `cwd` that a header cannot hold is left out."""
    labels = {"imported": format}
    try:
        return new_header(id, created_at=created_at, cwd=cwd, parent=parent, labels=labels)
    except InvalidInput:
        return new_header(id, created_at=created_at, parent=parent, labels=labels)


def epoch_ms(timestamp: Any, default: int) -> int:
    """From ISO 8601, taken as UTC if it names no zone."""
    try:
        moment = datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return default
    time = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    return time if is_time(time) else default


def first(records: Iterable[Any], name: str) -> Any:
    """The first string that one of `records` has under `name`."""
    values = (record.get(name) for record in records if type(record) is dict)
    return next((value for value in values if value and type(value) is str), None)
