from functools import partial
from typing import Annotated

import typer

from ..options import AsJson, open_store
from ..removal import DryRun, Yes, remove


def command(
    ctx: typer.Context,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The sessions to remove.")],
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Remove sessions for good, and give their space back. Their forks stay whole."""
    pruned = remove(partial(open_store(ctx).prune, ids=ids), "{}", yes=yes, dry_run=dry_run, as_json=as_json)
    raise typer.Exit(1 if pruned.skipped else 0)
