import sys
from typing import Annotated, Literal

import typer

from ...log.errors import InvalidInput
from ..options import At, SessionId, open_store
from ..terminal import print_json

Format = Literal["jsonl", "messages", "markdown", "html", "openai-chat", "openai-responses", "anthropic", "gemini"]


def command(
    ctx: typer.Context,
    id: SessionId,
    format: Annotated[Format, typer.Option(help="The whole log, the history, a page to read or a request.")] = "jsonl",
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write to a private file.")
    ] = None,
    at: At = None,
    model: Annotated[str | None, typer.Option(help="A request's model. By default it is the log's own.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document, whatever the format.")] = False,
) -> None:
    """Write a session out. JSONL is exact, and `turnlog import` reads it back."""
    from ...operations import exporting

    store = open_store(ctx)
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
