import sys
from functools import partial

import click

from ..options import json_option, open_store
from ..removal import dry_run_option, remove, yes_option


@click.command
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@yes_option
@dry_run_option
@json_option
def command(ids: tuple[str, ...], yes: bool, dry_run: bool, as_json: bool) -> None:
    """Remove sessions for good, and give their space back. Their forks stay whole."""
    pruned = remove(partial(open_store().prune, ids=ids), "{}", yes=yes, dry_run=dry_run, as_json=as_json)
    sys.exit(1 if pruned.skipped else 0)
