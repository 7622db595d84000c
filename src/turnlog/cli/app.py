"""The entry point: global options, finding commands, and turning errors into one line."""

import importlib
import logging
import os
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..log.errors import TurnlogError
from . import commands
from .options import Settings
from .terminal import complain


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                single = typer.Typer(add_completion=False, rich_markup_mode=None)
                single.command(cmd_name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
                return typer.main.get_command(single)
        return None


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


@app.callback()
def _options(
    ctx: typer.Context,
    store: Annotated[
        str, typer.Option(envvar="TURNLOG_STORE", metavar="URL", help="A SQLite file or a postgresql:// URL.")
    ] = "turnlog.db",
    projections: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:NAME", help="Load a projection of yours, or a list of them.")
    ] = None,
) -> None:
    """Look at, import and look after agent sessions."""
    ctx.obj = Settings(store, tuple(projections or ()))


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
