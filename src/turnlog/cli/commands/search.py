import click

from ...storage.session_list import Status
from ..options import cursor_option, filter_options, json_option, open_store, parse_labels
from ..terminal import local_time, note_next_page, print_json, print_table, progress_bar


@click.command
@click.argument("words", nargs=-1, required=True, metavar="QUERY...")
@click.option("--prefix", is_flag=True, help="Also match the start of a longer word.")
@click.option("--limit", "-n", default=20, help="How many hits to show.")
@cursor_option
@filter_options
@json_option
def command(
    words: tuple[str, ...],
    prefix: bool,
    limit: int,
    cursor: str | None,
    cwd: str | None,
    parent: str | None,
    labels: tuple[str, ...],
    status: Status | None,
    tags: tuple[str, ...],
    roots: bool,
    as_json: bool,
) -> None:
    """Find prompts, answers and tool traffic by their words, compacted turns included.

    Every word or "quoted phrase" of QUERY must occur.
    """
    store = open_store()
    with progress_bar("Indexing") as update:
        hits = store.search(
            " ".join(words),
            prefix=prefix,
            limit=limit,
            cursor=cursor,
            cwd=cwd,
            parent=parent,
            labels=parse_labels(labels),
            status=status,
            tags=tags,
            roots=roots,
            progress=update,
        )
    if as_json:
        print_json({"hits": hits, "nextCursor": hits.next_cursor})
    elif hits:
        rows = ([hit.session_id, hit.seq, local_time(hit.time), hit.snippet] for hit in hits)
        print_table(["SESSION", "SEQ", "TIME", "TEXT"], rows)
        note_next_page(hits.next_cursor)
    else:
        print("No hits.")
