from collections.abc import Callable, Iterable
from typing import Any

import click

from ...log.values import to_json
from ...projections.builtin import BUILTIN
from ...sessions.read.pages import SessionRow
from ...storage.session_list import Status
from ..options import cursor_option, filter_options, json_option, open_store, parse_labels
from ..terminal import local_time, note_next_page, print_json, print_table

_WIDEST_VALUE = 40
_EXTRA_COLUMNS: dict[str, Callable[[SessionRow], str | None]] = {
    "PARENT": lambda row: None if row.header.is_root else row.header.parent_session,
    "TAGS": lambda row: ", ".join(row.tags),
}
"""Each of these is shown only if a session on the page has a value for it."""


@click.command
@click.option("--limit", "-n", default=50, help="How many to list.")
@cursor_option
@filter_options
@json_option
def command(
    limit: int,
    cursor: str | None,
    cwd: str | None,
    parent: str | None,
    labels: tuple[str, ...],
    status: Status | None,
    tags: tuple[str, ...],
    roots: bool,
    as_json: bool,
) -> None:
    """List sessions, last updated first. Each of your summary projections is a column."""
    store = open_store()
    page = store.list(
        limit=limit,
        cursor=cursor,
        cwd=cwd,
        parent=parent,
        labels=parse_labels(labels),
        status=status,
        tags=tags,
        roots=roots,
    )
    if as_json:
        print_json(page)
    elif not page:
        print("No sessions.")
    else:
        keys = sorted(store.projections.summary_keys() - {projection.key for projection in BUILTIN})
        extras = {name: cell for name, cell in _EXTRA_COLUMNS.items() if any(map(cell, page))}
        headings = ["ID", "STATUS", "UPDATED", "TURNS", "TOKENS", *(key.upper() for key in keys), *extras, "TITLE"]
        print_table(headings, (_cells(row, keys, extras.values()) for row in page))
        note_next_page(page.next_cursor)


def _cells(row: SessionRow, keys: list[str], extras: Iterable[Callable[[SessionRow], str | None]]) -> list[object]:
    values = row.values
    turns = values["stats"].started_turns if "stats" in values else "-"
    tokens = f"{values['usage'].own.total:,}" if "usage" in values else "-"
    own = [_brief(values[key]) if key in values else "-" for key in keys]
    own += [_brief(cell(row) or "-") for cell in extras]
    return [row.id, row.status, local_time(row.updated_at), turns, tokens, *own, values.get("title") or ""]


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 1] + "…"
