from typing import Annotated

import typer

from ...log.errors import InvalidInput
from ...log.values import to_json
from ...log.vocabulary import CHUNK
from ..options import AsJson, SessionId, open_store
from ..terminal import fitted, local_time, print_json_array, safe


def command(
    ctx: typer.Context,
    id: SessionId,
    after: Annotated[int, typer.Option(metavar="SEQ", min=-1, help="Only events after this one.")] = -1,
    types: Annotated[list[str] | None, typer.Option("--type", metavar="TYPE", help="Only events of this type.")] = None,
    chunks: Annotated[bool, typer.Option(help="Whether to include streamed chunks.")] = True,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing events as they are written.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a session's raw events."""
    if follow and as_json:
        raise InvalidInput("--follow never ends, so it cannot print one JSON document. Leave out --json.")
    store = open_store(ctx)
    if follow:
        feed = store.follow(id, after=after)
        events = (event for event in feed if (not types or event.type in types) and (chunks or event.type != CHUNK))
    else:
        events = (event for event in store.read(id).events.select(*types or (), start=after + 1, chunks=chunks))
    if as_json:
        print_json_array(events)
        return
    for event in events:
        start = f"{event.seq:>6}  {local_time(event.time)}  {safe(event.type):<18} "
        print(start + fitted(safe(to_json(event.data).decode()), len(start)), flush=follow)
