import re
from datetime import timedelta
from functools import partial

import click

from ...log.errors import InvalidInput
from ..options import json_option, label_option, open_store, parse_labels
from ..removal import dry_run_option, remove, yes_option

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


@click.command
@click.option("--older-than", metavar="AGE", help="Only idle sessions last updated this long ago: 12h, 30d, 8w, 1y.")
@label_option
@click.option("--chunks", is_flag=True, help="Keep the sessions, and drop their streams' detail.")
@click.option("--unfinished", is_flag=True, help="By age, also take sessions that are interrupted or waiting.")
@yes_option
@dry_run_option
@json_option
def command(
    older_than: str | None,
    labels: tuple[str, ...],
    chunks: bool,
    unfinished: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove sessions by age or label, or only the chunks of finished streams. Live sessions are skipped."""
    if older_than is None and not labels and not chunks:
        raise InvalidInput("say what to prune, with --older-than, --label or --chunks. `turnlog rm` removes by id.")
    prune = partial(
        open_store().prune,
        older_than=None if older_than is None else _age(older_than),
        labels=parse_labels(labels),
        chunks=chunks,
        unfinished=unfinished,
    )
    remove(prune, "the chunks of {}" if chunks else "{}", yes=yes, dry_run=dry_run, as_json=as_json)


def _age(text: str) -> timedelta:
    # A bare `m` is refused: whoever means months by it would lose nearly everything.
    found = re.fullmatch(rf"([0-9]{{1,6}})({'|'.join(_SECONDS)})", text)
    if found is None:
        raise InvalidInput(f"--older-than takes a number and one of {', '.join(_SECONDS)}, such as 30d, not {text!r}.")
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]])
