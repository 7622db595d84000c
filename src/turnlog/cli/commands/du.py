import click
from rich.filesize import decimal

from ..options import json_option, open_store
from ..terminal import local_time, print_json, print_table, progress_bar


@click.command
@click.option("--limit", "-n", default=10, help="How many of the largest sessions to show.")
@json_option
def command(limit: int, as_json: bool) -> None:
    """Show what takes the space: by kind, and the largest sessions."""
    store = open_store()
    with progress_bar("Measuring"):
        usage = store.disk_usage(limit=limit)
    if as_json:
        print_json(usage)
        return
    parts = [*sorted(usage.parts.items(), key=lambda part: -part[1]), ("total", usage.total)]
    print_table(["KIND", "SIZE", "SHARE"], ([kind, decimal(size), f"{size / usage.total:.0%}"] for kind, size in parts))
    if usage.largest:
        print(f"\nThe largest of {usage.sessions:,} sessions:")
        rows = ([session.id, local_time(session.updated_at), decimal(session.bytes)] for session in usage.largest)
        print_table(["ID", "UPDATED", "SIZE"], rows)
