import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, datetime
from typing import Literal, get_args

import click

from ...log.errors import InvalidInput
from ...storage.session_list import Status
from ..options import at_option, label_option, open_store, parse_labels, status_option, tag_option
from ..terminal import complain, print_json, progress_bar

Format = Literal[
    "jsonl", "sft", "atif", "messages", "markdown", "html", "openai-chat", "openai-responses", "anthropic", "gemini"
]


def _moment(text: str) -> date:
    return date.fromisoformat(text) if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text) else datetime.fromisoformat(text)


@click.command
@click.argument("id", required=False)
@click.option(
    "--format",
    type=click.Choice(get_args(Format)),
    default="jsonl",
    help="The whole log, a data set, the history, a page to read or a request.",
)
@click.option("--output", "-o", metavar="FILE", help="Write to a private file.")
@at_option
@click.option("--model", help="A request's model. By default it is the log's own.")
@label_option
@tag_option
@status_option
@click.option("--since", type=_moment, metavar="TIME", help="Only sessions last updated then or later.")
@click.option("--until", type=_moment, metavar="TIME", help="Only sessions last updated then or earlier.")
@click.option("--all", "everything", is_flag=True, help="Every session in the store.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, whatever the format.")
def command(
    id: str | None,
    format: Format,
    output: str | None,
    at: int | None,
    model: str | None,
    labels: tuple[str, ...],
    tags: tuple[str, ...],
    status: Status | None,
    since: date | None,
    until: date | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Write out one session, or all that match the filters. JSONL is exact, and `turnlog import` reads it back.

    A TIME is a day, such as 2026-03-01, or an ISO 8601 time.
    """
    from ...operations import exporting
    from ...operations.datasets.choosing import SessionFilter

    if [id is not None, everything, any([labels, tags, status, since, until])].count(True) != 1:
        raise click.UsageError("give one of these: a session's ID, filters such as --label, or --all.")
    wanted = SessionFilter(labels=parse_labels(labels), tags=tags, status=status, since=since, until=until)
    store = open_store()
    with ExitStack() as stack:
        if format != "html":
            # A bar would be drawn over an export that goes to the same terminal.
            has_bar = id is None and (output is not None or not sys.stdout.isatty())
            update = stack.enter_context(progress_bar("Exporting")) if has_bar else None
            pieces = exporting.export(store, wanted if id is None else id, format, at=at, model=model, progress=update)
        elif id is None:
            raise InvalidInput("the html format holds one session. Give its ID.")
        elif model is not None:
            raise InvalidInput("the html format takes no model. Only a provider's request has one.")
        else:
            from ...server import export_html

            pieces = iter([export_html(store, id, at=at).encode()])
        if output is None:
            is_document = format not in ("jsonl", "sft", "markdown", "html") and id is not None
            size = _write(pieces, id, format, as_text=as_json and not is_document)
        else:
            size = exporting.save(store, output, pieces)
    if as_json and output is not None:
        print_json({"id": id, "format": format, "output": output, "bytes": size})
    if not size:
        reason = "no reply to learn from was found" if format == "sft" else "no session matches"
        complain(f"the export is empty: {reason}.", label="note")


def _write(pieces: Iterator[bytes], id: str | None, format: str, *, as_text: bool) -> int:
    """Print an export and return its size. With `as_text`, it is a string inside one JSON document."""
    if not as_text:
        return sum(map(sys.stdout.buffer.write, pieces))
    whole = b"".join(pieces)
    print_json({"id": id, "format": format, "text": whole.decode()})
    return len(whole)
