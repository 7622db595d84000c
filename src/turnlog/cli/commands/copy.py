import os
import sys

import click

from ...log.errors import InvalidInput
from ...storage.encryption.secret import VARIABLE, KeyArgument
from ...store.store import open
from ..keys import NEW_VARIABLE, key_from
from ..options import json_option
from ..terminal import complain, print_json, progress_bar


@click.command
@click.argument("source")
@click.argument("dest")
@click.option(
    "--mirror", is_flag=True, help="Also delete or overwrite earlier copies that the source no longer matches."
)
@click.option("--encrypt", is_flag=True, help="SOURCE is plain, and DEST is encrypted.")
@click.option("--decrypt", is_flag=True, help="SOURCE is encrypted, and DEST is plain.")
@json_option
def command(source: str, dest: str, mirror: bool, encrypt: bool, decrypt: bool, as_json: bool) -> None:
    """Copy a store as it stands at one moment. Writers can keep running. Run it again to finish or catch up.

    SOURCE and DEST are SQLite files or postgresql:// URLs. DEST is created if need be.

    The key of an encrypted store is TURNLOG_ENCRYPTION_KEY. If DEST has another, set TURNLOG_NEW_ENCRYPTION_KEY.
    """
    from ...operations import copy

    source_key, dest_key = _keys(encrypt=encrypt, decrypt=decrypt)
    with (
        open(source, create=False, encryption_key=source_key) as origin,
        open(dest, encryption_key=dest_key) as target,
        progress_bar("Copying") as update,
    ):
        copied = copy(origin, target, mirror=mirror, progress=update)
    if as_json:
        print_json(copied)
    else:
        deleted = f", {len(copied.deleted):,} deleted" if copied.deleted else ""
        print(f"{copied.copied:,} copied, {copied.unchanged:,} unchanged{deleted}, {len(copied.failed):,} failed.")
        if copied.kept:
            complain(f"kept {len(copied.kept):,} that the source no longer has; --mirror deletes them", label="note")
        if copied.held:
            complain(f"{copied.held:,} unfinished prompts are held there until `turnlog work --release`", label="note")
    for reason in copied.failed.values():
        complain(reason)
    sys.exit(1 if copied.failed else 0)


def _keys(*, encrypt: bool, decrypt: bool) -> tuple[KeyArgument, KeyArgument]:
    """Return the `encryption_key` of the source and of the destination. Only `decrypt` can drop the encryption."""
    if encrypt and decrypt:
        raise InvalidInput("give either --encrypt or --decrypt.")
    if decrypt:
        return key_from(VARIABLE, "Key of the source"), False
    if NEW_VARIABLE in os.environ:
        return False if encrypt else None, key_from(NEW_VARIABLE, "Key of the destination")
    return (False, key_from(VARIABLE, "Key of the destination", is_new=True)) if encrypt else (None, None)
