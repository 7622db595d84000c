import sys
from datetime import datetime

import click
from msgspec.structs import astuple

from ..options import json_option, label_option, open_store, parse_labels
from ..terminal import complain, print_json, print_table, progress_bar

_DAY = ["%Y-%m-%d"]


@click.command
@click.option("--by", default="day", help="day, model, label, or label:NAME for the values of one label.")
@label_option
@click.option("--since", type=click.DateTime(_DAY), metavar="DAY", help="The first day.")
@click.option("--until", type=click.DateTime(_DAY), metavar="DAY", help="The last day.")
@json_option
def command(by: str, labels: tuple[str, ...], since: datetime | None, until: datetime | None, as_json: bool) -> None:
    """Total the tokens spent. What a fork inherited is counted once. Days are local, as YYYY-MM-DD."""
    store = open_store()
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
    sys.exit(1 if report.damaged else 0)
