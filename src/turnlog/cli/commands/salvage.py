from typing import Annotated

import typer

from ..options import AsJson, SessionId, open_store
from ..terminal import complain, print_json, progress_bar, safe


def command(
    ctx: typer.Context,
    source: SessionId,
    id: Annotated[str | None, typer.Option("--id", help="The new session's id. By default, ID-salvaged.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy what is readable of a damaged session into a new one, and print its id."""
    from ...operations import salvage

    store = open_store(ctx)
    with progress_bar("Salvaging") as update:
        salvaged = salvage(store, source, new_id=id, progress=update)
    if as_json:
        print_json(salvaged)
        return
    if salvaged.lost:
        count, first, last = sum(b - a + 1 for a, b in salvaged.lost), salvaged.lost[0][0], salvaged.lost[-1][1]
        complain(f"{count:,} of {salvaged.events:,} events, within seqs {first} to {last}", label="lost")
    for digest in salvaged.lost_blobs:
        complain(f"blob {digest}", label="lost")
    if salvaged.lost_header:
        complain("the header: its time of creation, folder, parent and labels", label="lost")
    print(safe(salvaged.id))
