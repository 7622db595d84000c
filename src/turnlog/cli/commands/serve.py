import os
import secrets
import sys
from typing import Annotated

import typer

from ..options import AsJson, open_store
from ..terminal import print_json, safe


def command(
    ctx: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 8765,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Answer to this name too, as behind a proxy.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Serve the inspector and the HTTP API. The token is TURNLOG_TOKEN, or else a new one in the printed link."""
    from ...server import require_extra

    require_extra("uvicorn")
    from ...server.serving import serve

    given = os.environ.get("TURNLOG_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(32)

    def announce(url: str) -> None:
        link = url if given else f"{url}?token={token}"
        if as_json:
            print_json({"url": url, "link": link, "token": None if given else token})
        else:
            print(safe(f"The inspector for {store._db.name} is at {link}"))
            print("Sign in with the value of TURNLOG_TOKEN. " * bool(given) + "Press Ctrl-C to stop.")
        sys.stdout.flush()

    store = open_store(ctx, create=not read_only)  # So that it can be started before the agent.
    serve(store, host=host, port=port, token=token, hosts=allow_host or (), read_only=read_only, announce=announce)
