"""The entry point: global options, finding commands, and turning errors into one line."""

import importlib
import logging
import os
import pkgutil
import sys

import click

from ..log.errors import TurnlogError
from . import commands
from .options import Settings
from .terminal import complain


class _Commands(click.Group):
    """Only the command that runs is imported."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                command: click.Command = importlib.import_module(f"{commands.__name__}.{module.name}").command
                return command
        return None


@click.group(cls=_Commands, context_settings={"show_default": True, "max_content_width": 110})
@click.option(
    "--store",
    envvar="TURNLOG_STORE",
    default="turnlog.db",
    metavar="URL",
    help="A SQLite file or a postgresql:// URL. Or set TURNLOG_STORE.",
)
@click.option(
    "--projections", multiple=True, metavar="MODULE:NAME", help="Load a projection of yours, or a list of them."
)
@click.version_option(package_name="turnlog")
@click.pass_context
def app(ctx: click.Context, store: str, projections: tuple[str, ...]) -> None:
    """Look at, import and look after agent sessions."""
    ctx.obj = Settings(store, projections)


class _Complaints(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        complain(record.getMessage() + cause, label="warning")


def main() -> None:
    logging.getLogger("turnlog").addHandler(_Complaints(logging.WARNING))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="turnlog")
    except BrokenPipeError:  # As in `turnlog events ID | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TurnlogError, OSError) as error:
        complain(str(error))
        sys.exit(1)
