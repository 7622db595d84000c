import inspect
import logging
import os
import pkgutil
import sys
import traceback
from typing import Any

import click

from ...log.errors import InvalidInput
from ...operations.maintaining import release_held_work
from ...store.store import live_sessions_of
from ...worker.worker import Handler, Worker
from ..options import json_option, open_store
from ..terminal import print_json, safe

_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(Worker).parameters.items()}


class _TracebackPrinter(logging.Handler):
    """This handler prints an error's traceback and causes, which the command's one-line warnings leave out."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            lines = "".join(traceback.format_exception(*record.exc_info)).splitlines()
            # The indent keeps a message that holds a user's text from passing for a line of the command's own.
            sys.stderr.write("".join(f"  {safe(line)}\n" for line in lines))


@click.command
@click.argument("handler", metavar="[MODULE:NAME]", required=False)
@click.option("--concurrency", default=_DEFAULTS["concurrency"], help="How many turns to run at once.")
@click.option("--queue", default=_DEFAULTS["queue"], help="The queue to take prompts from.")
@click.option("--attempts", default=_DEFAULTS["attempts"], help="How many tries in a row fail a prompt.")
@click.option("--grace", default=_DEFAULTS["grace"], metavar="SECONDS", help="How long turns may run on after SIGTERM.")
@click.option("--release", is_flag=True, help="First let the work that `turnlog copy` left held run, in every queue.")
@json_option
def command(
    handler: str | None, concurrency: int, queue: str, attempts: int, grace: float, release: bool, as_json: bool
) -> None:
    """Answer submitted prompts with your handler. SIGTERM or Ctrl-C stops it, and a second one ends the grace period.

    MODULE:NAME is a function that takes a turn, or a Worker, which has its own store and options. With --release it
    may be left out, and then nothing is run.
    """
    if handler is None and not release:
        raise InvalidInput("name the handler to run as MODULE:NAME, such as app:agent, or pass --release.")
    loaded = None if handler is None else _load(handler)
    if isinstance(loaded, Worker):
        _refuse_options(handler)
        worker: Worker | None = loaded
        store, queue = loaded.store, loaded.queue
    else:
        store = open_store(create=not release)  # So that it can be started before anything is submitted.
        options: dict[str, Any] = {"concurrency": concurrency, "queue": queue, "attempts": attempts, "grace": grace}
        worker = None if loaded is None else Worker(store, loaded, **options)
    released, name = release_held_work(store) if release else None, live_sessions_of(store).db.name
    if as_json:
        print_json({"store": name, "queue": None if worker is None else queue, "released": released})
    else:
        if release:
            print(f"Held prompts released: {released:,}.")
        if worker is not None:
            print(safe(f"Working on the queue {queue!r} of {name}. Press Ctrl-C to stop."))
    sys.stdout.flush()
    if worker is not None:
        logging.getLogger("turnlog").addHandler(_TracebackPrinter(logging.WARNING))
        worker.run()


def _refuse_options(name: str | None) -> None:
    """Raise if the command line sets something that a Worker has already been given."""
    context: click.Context | None = click.get_current_context()
    while context is not None:
        for option in ("store", "projections", "concurrency", "queue", "attempts", "grace"):
            if context.get_parameter_source(option) is click.core.ParameterSource.COMMANDLINE:
                raise InvalidInput(f"{name!r} is a Worker, so --{option} would have no effect. Set it in your code.")
        context = context.parent


def _load(name: str) -> Handler | Worker:
    sys.path.insert(0, os.getcwd())
    try:
        loaded: Handler | Worker = pkgutil.resolve_name(name)
    except Exception as error:
        raise InvalidInput(f"cannot load the handler {name!r}: {type(error).__name__}: {error}") from error
    if not callable(loaded) and not isinstance(loaded, Worker):
        raise InvalidInput(f"{name!r} is not a function. Name one that takes a turn, or a Worker, as MODULE:NAME.")
    return loaded
