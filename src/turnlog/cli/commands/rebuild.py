import typer

from ..options import AsJson, open_store
from ..terminal import complain, print_json, progress_bar


def command(ctx: typer.Context, as_json: AsJson = False) -> None:
    """Fill in a new or changed projection for every stored session. Writers can keep running."""
    store = open_store(ctx)
    with progress_bar("Rebuilding") as update:
        rebuilt = store.projections.rebuild(progress=update)
    if as_json:
        print_json(rebuilt)
    else:
        print(f"Updated {rebuilt.updated} of {rebuilt.sessions} sessions.")
    for reason in rebuilt.failed.values():
        complain(reason)
    raise typer.Exit(1 if rebuilt.failed else 0)
