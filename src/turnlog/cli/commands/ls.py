from typing import Annotated, Any

import typer

from ...log.values import to_json
from ...projections.builtin import BUILTIN
from ...sessions.listing import SessionRow
from ...storage.listing import Status
from ..options import AsJson, LabelFilters, open_store, parse_labels
from ..terminal import complain, local_time, print_json, print_table

_WIDEST_VALUE = 40


def command(
    ctx: typer.Context,
    limit: Annotated[int, typer.Option("--limit", "-n", help="How many to list.")] = 50,
    cursor: Annotated[str | None, typer.Option(help="Where the page before ended.")] = None,
    cwd: Annotated[str | None, typer.Option(metavar="PATH", help="Only sessions of this folder.")] = None,
    parent: Annotated[str | None, typer.Option(metavar="ID", help="Only this session's children.")] = None,
    labels: LabelFilters = None,
    status: Annotated[Status | None, typer.Option(help="Only sessions in this state.")] = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, last updated first. Each of your summary projections is a column."""
    store = open_store(ctx)
    page = store.list(limit=limit, cursor=cursor, cwd=cwd, parent=parent, labels=parse_labels(labels), status=status)
    if as_json:
        print_json(page)
    elif not page:
        print("No sessions.")
    else:
        keys = sorted(store.projections.summary_keys() - {projection.key for projection in BUILTIN})
        headings = ["ID", "STATUS", "UPDATED", "TURNS", "TOKENS", *(key.upper() for key in keys), "TITLE"]
        print_table(headings, (_cells(row, keys) for row in page))
        if page.next_cursor is not None:
            complain(f"there are more: add --cursor {page.next_cursor}", label="note")


def _cells(row: SessionRow, keys: list[str]) -> list[object]:
    values = row.values
    turns = values["stats"].turns if "stats" in values else "-"
    tokens = f"{values['usage'].own.total:,}" if "usage" in values else "-"
    own = [_brief(values[key]) if key in values else "-" for key in keys]
    return [row.id, row.status, local_time(row.updated_at), turns, tokens, *own, values.get("title") or ""]


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else to_json(value).decode()
    return text if len(text) <= _WIDEST_VALUE else text[: _WIDEST_VALUE - 1] + "…"
