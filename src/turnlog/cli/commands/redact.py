import getpass
import sys

import click

from ...log.errors import InvalidInput
from ...maintenance.redact.report import RedactionIncomplete
from ...maintenance.redact.secret import LONGEST
from ..options import json_option, open_store
from ..removal import dry_run_option
from ..terminal import complain, print_json, progress_bar, safe

_MOST_BYTES = 8 * LONGEST


@click.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@dry_run_option
@json_option
def command(dry_run: bool, as_json: bool) -> None:
    """Remove a secret from everything stored. It is read from a prompt or standard input, never from an argument."""
    if click.get_current_context().args:  # click's own error would print them, and they may be the secret.
        raise InvalidInput(
            "redact takes only --dry-run and --json. Give the secret at its prompt or on standard input, and clear "
            "it from your shell's history."
        )
    store, secret = open_store(), _read_secret()
    with progress_bar("Redacting") as update:
        try:
            report = store.redact(secret, dry_run=dry_run, progress=update)
        except RedactionIncomplete as error:
            report = error.report
    if as_json:
        print_json(report)
    else:
        for id in report.sessions:
            print("Would redact" if dry_run else "Redacted", safe(id))
        if not (report.sessions or report.unreached):
            print("The secret is in no session.")
    for id, why in report.unreached.items():
        complain(f"the secret may still be stored: {id!r} {why}")
    sys.exit(1 if report.unreached else 0)


def _read_secret() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("Secret to remove: ").strip()
    given = sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(given) > _MOST_BYTES:
        raise InvalidInput(f"a secret can have at most {LONGEST} characters. Nothing was changed.")
    try:
        return given.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidInput("standard input is not UTF-8. Nothing was changed.") from None
