from datetime import datetime
from typing import Annotated

import typer
from msgspec.structs import astuple

from ..options import AsJson, LabelFilters, open_store, parse_labels
from ..terminal import complain, print_json, print_table, progress_bar

_DAY = ["%Y-%m-%d"]


def command(
    ctx: typer.Context,
    by: Annotated[str, typer.Option(help="day, model, label, or label:NAME for the values of one label.")] = "day",
    labels: LabelFilters = None,
    since: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DAY", help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DAY", help="The last day.")] = None,
    as_json: AsJson = False,
) -> None:
    """Total the tokens spent. What a fork inherited is counted once. Days are local, as YYYY-MM-DD."""
    store = open_store(ctx)
    first, last = (day.date() if day else None for day in (since, until))
    with progress_bar("Counting") as update:
        report = store.usage(by=by, labels=parse_labels(labels), since=first, until=last, progress=update)
    if as_json:
        print_json(report)
    else:
        groups = [*report.groups.items(), ("total", report.total)]
        rows = ([key, *(f"{count:,}" for count in (*astuple(tokens), tokens.total))] for key, tokens in groups)
        headings = ["INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "REASONING", "TOTAL"]
        print_table([by.partition(":")[0].upper(), *headings], rows)
    for id in report.damaged:
        complain(f"session {id!r} is damaged, so some of its tokens are not counted.")
    raise typer.Exit(1 if report.damaged else 0)
