"""The entry point: global options, finding commands, and turning errors into one line."""

import errno
import gc
import importlib
import logging
import os
import pkgutil
import stat
import sys

import click

from ..log.errors import InvalidInput, TurnlogError
from . import commands
from .options import Settings
from .terminal import complain

_SETTINGS = {"show_default": True, "max_content_width": 110, "help_option_names": ["-h", "--help"]}
_OPTION_POSITIONS = {"--store": "before", "--projections": "before", "--json": "after"}


class _Commands(click.Group):
    """This group finds its commands in `commands/`, and imports only the one that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                command: click.Command = importlib.import_module(f"{commands.__name__}.{module.name}").command
                command.short_help = (command.help or "").partition(".")[0] + "."  # Or click would cut it short.
                return command
        return None

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except OSError as error:
            if not _reader_has_left(error):
                raise
            # As in `turnlog events ID | head`. click would call that a failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _reader_has_left(error: OSError) -> bool:
    """Say whether the error came from writing to a pipe that was closed at its other end."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        # Windows gives the same code for a bad file name, which is a real failure.
        return error.filename is None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


@click.group(cls=_Commands, context_settings=_SETTINGS)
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


class _WarningPrinter(logging.Handler):
    """This handler prints the library's log records as one-line warnings, without a traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = "" if error is None else f": {str(error) or type(error).__name__}"
        complain(record.getMessage() + cause, label="warning")


def main() -> None:
    """Run the command line. The exit code is 2 for bad input, 1 for another failure and 130 for Ctrl-C."""
    gc.freeze()  # Collecting over the imported modules, mostly at exit, would be a tenth of a short command.
    logging.getLogger("turnlog").addHandler(_WarningPrinter(logging.WARNING))
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="turnlog", standalone_mode=False)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and error.option_name in _OPTION_POSITIONS:
            position = _OPTION_POSITIONS[error.option_name]
            complain(f"{error.option_name} goes {position} the command: turnlog --store URL ls --json")
        else:
            error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (TurnlogError, OSError) as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
