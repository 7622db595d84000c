import sys
from typing import Literal, get_args

import click

from ...log.errors import InvalidInput
from ..options import at_option, open_store
from ..terminal import print_json

Format = Literal["jsonl", "messages", "markdown", "html", "openai-chat", "openai-responses", "anthropic", "gemini"]


@click.command
@click.argument("id")
@click.option(
    "--format",
    type=click.Choice(get_args(Format)),
    default="jsonl",
    help="The whole log, the history, a page to read or a request.",
)
@click.option("--output", "-o", metavar="FILE", help="Write to a private file.")
@at_option
@click.option("--model", help="A request's model. By default it is the log's own.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document, whatever the format.")
def command(id: str, format: Format, output: str | None, at: int | None, model: str | None, as_json: bool) -> None:
    """Write a session out. JSONL is exact, and `turnlog import` reads it back."""
    from ...operations import exporting

    store = open_store()
    if format == "html":
        from ...server import export_html

        if model is not None:
            raise InvalidInput("the html format takes no model. Only a provider's request has one.")
        pieces = iter([export_html(store, id, at=at).encode()])
    else:
        pieces = exporting.export(store, id, format, at=at, model=model)
    if output is not None:
        size = exporting.save(store, output, pieces)
        if as_json:
            print_json({"id": id, "format": format, "output": output, "bytes": size})
    elif as_json and format in ("jsonl", "markdown", "html"):
        print_json({"id": id, "format": format, "text": b"".join(pieces).decode()})
    else:
        sys.stdout.buffer.writelines(pieces)
