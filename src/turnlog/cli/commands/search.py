from typing import Annotated

import typer

from ..options import AsJson, LabelFilters, open_store, parse_labels
from ..terminal import local_time, print_json, print_table, progress_bar


def command(
    ctx: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="QUERY", help='Words that must all occur, or a "phrase".')],
    labels: LabelFilters = None,
    limit: Annotated[int, typer.Option("--limit", "-n", help="How many hits to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Find prompts, answers and tool traffic by their words, compacted turns included."""
    store = open_store(ctx)
    with progress_bar("Indexing") as update:
        hits = store.search(" ".join(words), labels=parse_labels(labels), limit=limit, progress=update)
    if as_json:
        print_json({"hits": hits})
    elif hits:
        rows = ([hit.session_id, hit.seq, local_time(hit.time), hit.snippet] for hit in hits)
        print_table(["SESSION", "SEQ", "TIME", "TEXT"], rows)
    else:
        print("No hits.")
