"""What the commands that remove sessions share: showing what would go, asking, and reporting what went."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout

import click
from rich.filesize import decimal

from ..log.errors import TurnlogError
from ..maintenance.prune import Pruned
from .terminal import complain, local_time, print_json, print_table, progress_bar

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")


def remove(prune: Callable[..., Pruned], what: str, *, yes: bool, dry_run: bool, as_json: bool) -> Pruned:
    """Remove sessions, asking first unless `yes` is set, and print the outcome. No more goes than was shown.

    `prune` is `store.prune` with its filters given. `what` says what is removed, as in "the chunks of {}", where
    `{}` stands for the number of sessions.
    """
    if dry_run or not yes:
        with progress_bar("Looking") as update:
            pruned = prune(dry_run=True, progress=update)
        if dry_run or not (pruned.sessions or pruned.abandoned):
            return report(pruned, what, as_json)
        confirm(pruned, what, as_json)
        with progress_bar("Removing") as update:
            done = prune(ids=[session.id for session in pruned.sessions], progress=update)
        return report(Pruned(done.sessions, pruned.skipped | done.skipped, done.abandoned, False), what, as_json)
    with progress_bar("Removing") as update:
        pruned = prune(progress=update)
    return report(pruned, what, as_json)


def confirm(plan: Pruned, what: str, as_json: bool) -> None:
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        _list(plan)
        sys.stdout.flush()
    print(f"Remove {_summary(plan, what)}? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise TurnlogError("nothing was removed. Answer y, or pass --yes.")


def report(pruned: Pruned, what: str, as_json: bool) -> Pruned:
    if as_json:
        print_json(pruned)
    elif not (pruned.sessions or pruned.abandoned):
        print("Nothing to remove.")
    elif pruned.dry_run:
        _list(pruned)
        print(f"Would remove {_summary(pruned, what)}.")
    else:
        print(f"Removed {_summary(pruned, what)}.")
    for id, why in pruned.skipped.items():
        complain(f"session {id!r} {why}", label="skipped")
    return pruned


def _list(pruned: Pruned) -> None:
    rows = ([session.id, local_time(session.updated_at), decimal(session.bytes)] for session in pruned.sessions)
    print_table(["ID", "UPDATED", "SIZE"], rows)


def _summary(pruned: Pruned, what: str) -> str:
    count, size = len(pruned.sessions), decimal(sum(session.bytes for session in pruned.sessions))
    remains = f" and the remains of {pruned.abandoned} killed import(s)" if pruned.abandoned else ""
    sessions = "1 session" if count == 1 else f"{count:,} sessions"
    return f"{what.format(sessions)} ({size}){remains}"
