"""What commands share: the store that the global options name, and common arguments."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import click

from ..log.errors import InvalidInput
from ..projections.definition import Projection
from ..storage.session_list import Status
from ..store.store import SessionStore, open

ENTRY_POINT_GROUP = "turnlog.projections"

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
at_option = click.option("--at", type=int, metavar="SEQ", help="As of this event, and not the last.")
label_option = click.option(
    "--label", "labels", multiple=True, metavar="NAME=VALUE", help="Only sessions with this label."
)
status_option = click.option("--status", type=click.Choice(get_args(Status)), help="Only sessions in this state.")
tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Only sessions with this tag. Can be repeated."
)
cursor_option = click.option("--cursor", help="Where the page before ended.")
_FILTER_OPTIONS = [
    click.option("--cwd", metavar="PATH", help="Only sessions of this folder."),
    click.option("--parent", metavar="ID", help="Only this session's children."),
    label_option,
    status_option,
    tag_option,
    click.option("--roots", is_flag=True, help="Leave out sessions that have a parent, except forks."),
]


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filters of `store.list`."""
    for option in reversed(_FILTER_OPTIONS):
        command = option(command)
    return command


class Settings(NamedTuple):
    """The global options: the store's location, and the names of the projections to load."""

    url: str
    projections: tuple[str, ...]


def open_store(*, create: bool = False) -> SessionStore:
    """Open the store and register the user's projections. It is closed when the command ends."""
    ctx = click.get_current_context()
    settings: Settings = ctx.obj
    projections = _projections(settings.projections)
    store = ctx.with_resource(open(settings.url, create=create))
    for projection in projections:
        store.projections.register(projection)
    return store


def parse_labels(pairs: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or labels.setdefault(name, value) != value:
            raise InvalidInput(f"--label takes NAME=VALUE, once for each name; {pair!r} does not fit.")
    return labels


def _projections(names: tuple[str, ...]) -> list[Projection[Any]]:
    """Load the projections that installed packages offer, and those that `--projections` names."""
    from importlib.metadata import entry_points

    found = [_load(point.value) for point in entry_points(group=ENTRY_POINT_GROUP)]
    if names:
        sys.path.insert(0, os.getcwd())
    return [projection for group in found + [_load(name) for name in names] for projection in group]


def _load(name: str) -> list[Projection[Any]]:
    try:
        loaded = pkgutil.resolve_name(name)
    except Exception as error:
        raise InvalidInput(f"cannot load projections from {name!r}: {type(error).__name__}: {error}") from error
    group = list(loaded) if isinstance(loaded, list | tuple) else [loaded]
    if not all(isinstance(projection, Projection) for projection in group):
        raise InvalidInput(f"{name!r} is not a turnlog.Projection or a list of them. Name one as MODULE:NAME.")
    return group
