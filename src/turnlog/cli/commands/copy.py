from typing import Annotated

import typer

from ...sessions.store import open
from ..options import AsJson
from ..terminal import complain, print_json, progress_bar


def command(
    source: Annotated[str, typer.Argument(help="A SQLite file or a postgresql:// URL.")],
    dest: Annotated[str, typer.Argument(help="Another. It is created if need be.")],
    mirror: Annotated[
        bool,
        typer.Option("--mirror", help="Also delete or overwrite earlier copies that the source no longer matches."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Copy a store as it stands at one moment. Writers can keep running. Run it again to finish or catch up."""
    from ...operations import copy

    with open(source, create=False) as origin, open(dest) as target, progress_bar("Copying") as update:
        copied = copy(origin, target, mirror=mirror, progress=update)
    if as_json:
        print_json(copied)
    else:
        deleted = f", {len(copied.deleted):,} deleted" if copied.deleted else ""
        print(f"{copied.copied:,} copied, {copied.unchanged:,} unchanged{deleted}, {len(copied.failed):,} failed.")
        if copied.kept:
            complain(f"kept {len(copied.kept):,} that the source no longer has; --mirror deletes them", label="note")
    for reason in copied.failed.values():
        complain(reason)
    raise typer.Exit(1 if copied.failed else 0)
