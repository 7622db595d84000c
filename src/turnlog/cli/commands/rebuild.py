import sys

import click

from ..options import json_option, open_store
from ..terminal import complain, print_json, progress_bar


@click.command
@json_option
def command(as_json: bool) -> None:
    """Fill in a new or changed projection for every stored session. Writers can keep running."""
    store = open_store()
    with progress_bar("Rebuilding") as update:
        rebuilt = store.projections.rebuild(progress=update)
    if as_json:
        print_json(rebuilt)
    else:
        print(f"Updated {rebuilt.updated} of {rebuilt.sessions} sessions.")
    for reason in rebuilt.failed.values():
        complain(reason)
    sys.exit(1 if rebuilt.failed else 0)
