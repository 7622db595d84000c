import click

from ..options import json_option, label_option, open_store, parse_labels
from ..terminal import local_time, print_json, print_table, progress_bar


@click.command
@click.argument("words", nargs=-1, required=True, metavar="QUERY...")
@label_option
@click.option("--limit", "-n", default=20, help="How many hits to show.")
@json_option
def command(words: tuple[str, ...], labels: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find prompts, answers and tool traffic by their words, compacted turns included.

    Every word or "quoted phrase" of QUERY must occur.
    """
    store = open_store()
    with progress_bar("Indexing") as update:
        hits = store.search(" ".join(words), labels=parse_labels(labels), limit=limit, progress=update)
    if as_json:
        print_json({"hits": hits})
    elif hits:
        rows = ([hit.session_id, hit.seq, local_time(hit.time), hit.snippet] for hit in hits)
        print_table(["SESSION", "SEQ", "TIME", "TEXT"], rows)
    else:
        print("No hits.")
