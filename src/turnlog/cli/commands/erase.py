import sys
from contextlib import ExitStack
from pathlib import Path

import click

from ...log.errors import InvalidInput
from ...plugins import JsonlPlugin
from ...store.erase import ErasureIncomplete
from ..options import json_option, label_option, open_store, parse_labels
from ..removal import confirm, dry_run_option, report, yes_option
from ..terminal import complain


@click.command
@label_option
@click.option("--wait", type=float, default=30, metavar="SECONDS", help="How long running turns have to stop.")
@click.option(
    "--jsonl",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="The JSONL plugin's folder, to erase its files too.",
)
@click.option("--plain-text", is_flag=True, help="Let --jsonl update plain files, though the store is encrypted.")
@yes_option
@dry_run_option
@json_option
def command(
    labels: tuple[str, ...], wait: float, jsonl: Path | None, plain_text: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Remove a user by label: cancel their work, and remove all their sessions, live ones included."""
    if not labels:
        raise InvalidInput("say whose sessions to erase, with --label NAME=VALUE.")
    store, wanted = open_store(), parse_labels(labels)
    if jsonl is not None and store.encrypted and not plain_text:
        raise InvalidInput(
            "this store is encrypted, and --jsonl may write sessions to its folder in plain text. "
            "Add --plain-text if the plugin keeps them there already."
        )
    if dry_run:
        report(store.erase(wanted, wait=wait, dry_run=True), "{}", as_json)
        return
    if not yes:
        confirm(store.erase(wanted, wait=wait, dry_run=True), "{}", as_json)
    with ExitStack() as stack:
        if jsonl is not None:
            stack.enter_context(JsonlPlugin(store, jsonl, plain_text=plain_text))
        try:
            erased = store.erase(wanted, wait=wait)
        except ErasureIncomplete as error:
            erased = error.report
    report(erased, "{}", as_json)
    for place, why in erased.unreached.items():
        complain(f"{place!r} {why}")
    sys.exit(1 if erased.skipped or erased.unreached else 0)
