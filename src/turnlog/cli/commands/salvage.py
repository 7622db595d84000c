import click

from ..options import json_option, open_store, parse_labels
from ..terminal import complain, print_json, progress_bar, safe


@click.command
@click.argument("source", metavar="ID")
@click.option("--id", help="The new session's id. By default, ID-salvaged.")
@click.option(
    "--label", "labels", multiple=True, metavar="NAME=VALUE", help="One of its labels, if its header is lost."
)
@click.option("--no-labels", is_flag=True, help="Say that it had no labels, if its header is lost.")
@json_option
def command(source: str, id: str | None, labels: tuple[str, ...], no_labels: bool, as_json: bool) -> None:
    """Copy what is readable of a damaged session into a new one, and print its id."""
    from ...operations import salvage

    given = parse_labels(labels) if labels or no_labels else None
    store = open_store()
    with progress_bar("Salvaging") as update:
        salvaged = salvage(store, source, new_id=id, labels=given, progress=update)
    if as_json:
        print_json(salvaged)
        return
    if salvaged.lost:
        count = sum(end - start + 1 for start, end in salvaged.lost)
        first, last = salvaged.lost[0][0], salvaged.lost[-1][1]
        complain(f"{count:,} of {salvaged.events:,} events, within seqs {first} to {last}", label="lost")
    for digest in salvaged.lost_blobs:
        complain(f"blob {digest}", label="lost")
    if salvaged.lost_header:
        complain("the header: its time of creation, and any folder or parent that no other session has", label="lost")
    for child in salvaged.sub_agents:
        if child.lost or child.lost_blobs:
            complain(f"part of the sub-agent that is now {child.id}", label="lost")
    print(safe(salvaged.id))
