import click

from ..options import cursor_option, json_option, label_option, open_store, parse_labels
from ..terminal import local_time, note_next_page, print_json, safe


@click.command
@click.option("--limit", "-n", default=50, help="How many to list.")
@cursor_option
@label_option
@json_option
def command(limit: int, cursor: str | None, labels: tuple[str, ...], as_json: bool) -> None:
    """List the tool calls that wait for a decision."""
    page = open_store().approvals(labels=parse_labels(labels), limit=limit, cursor=cursor)
    if as_json:
        print_json(page)
        return
    if not page:
        print("No calls wait for a decision.")
    # A table would cut the arguments to fit, and whoever approves a call must see all of them.
    for row in page:
        expiry = "" if row.expires_at is None else f", expires {local_time(row.expires_at)}"
        print(f"{safe(row.session_id)}  {safe(row.key)}  since {local_time(row.since)}{expiry}")
        print(f"  {safe(row.call.name)} {safe(row.call.arguments)}")
        if row.note:
            print(f"  note: {safe(row.note)}")
    note_next_page(page.next_cursor)
