import click

from ..options import at_option, json_option, open_store
from ..terminal import print_json, safe


@click.command
@click.argument("source", metavar="ID")
@at_option
@click.option("--id", help="The fork's id. By default it is random.")
@json_option
def command(source: str, at: int | None, id: str | None, as_json: bool) -> None:
    """Start a new session from a point in another, and print its id."""
    with open_store().fork(source, at=at, id=id) as fork:
        pass
    if as_json:
        print_json({"id": fork.id, "header": fork.header, "events": fork.seq})
    else:
        print(safe(fork.id))
