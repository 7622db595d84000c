from pathlib import Path
from typing import Annotated

import typer

from ..options import AsJson, open_store
from ..terminal import complain, print_json, print_table, progress_bar


def command(
    ctx: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", readable=False, help="Files, or folders to search for them.")
    ],
    as_json: AsJson = False,
) -> None:
    """Import dsh, Claude Code and Codex logs, message lists and turnlog's exports. Only what is new is added."""
    from ...importers import import_paths

    store = open_store(ctx, create=True)
    with progress_bar("Importing") as update:
        report = import_paths(store, paths, progress=update)
    if as_json:
        fields = ("id", "source", "events", "warnings")
        print_json({"sessions": [{name: getattr(session, name) for name in fields} for session in report.sessions]})
    elif report.sessions:
        rows = [(session.id, session.events, session.added, session.source) for session in report.sessions]
        print_table(["ID", "EVENTS", "ADDED", "SOURCE"], rows)
        for session in report.sessions:
            for warning in session.warnings:
                complain(f"{session.source}: {warning}", label="warning")
    for failure in report.failures:
        complain(f"{failure.source}: {failure.error}")
    raise typer.Exit(1 if report.failures else 0)
