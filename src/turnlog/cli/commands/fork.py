from typing import Annotated

import typer

from ..options import AsJson, At, SessionId, open_store
from ..terminal import print_json, safe


def command(
    ctx: typer.Context,
    source: SessionId,
    at: At = None,
    id: Annotated[str | None, typer.Option("--id", help="The fork's id. By default it is random.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new session from a point in another, and print its id."""
    with open_store(ctx).fork(source, at=at, id=id) as fork:
        pass
    if as_json:
        print_json({"id": fork.id, "header": fork.header, "events": fork.seq})
    else:
        print(safe(fork.id))
