import click

from ...storage.encryption.secret import VARIABLE
from ...store.store import open
from ..keys import NEW_VARIABLE, key_from
from ..options import Settings, json_option
from ..terminal import print_json


@click.command
@json_option
@click.pass_obj
def command(settings: Settings, as_json: bool) -> None:
    """Change the key of an encrypted store. No session is rewritten, and running processes carry on.

    The keys are read from TURNLOG_ENCRYPTION_KEY and TURNLOG_NEW_ENCRYPTION_KEY, or else asked for.
    """
    with open(settings.url, create=False, encryption_key=key_from(VARIABLE, "Current key")) as store:
        store.change_encryption_key(key_from(NEW_VARIABLE, "New key", is_new=True))
    if as_json:
        print_json({"changed": True})
    else:
        print(f"The key was changed. Give the new one as {VARIABLE} from now on.")
