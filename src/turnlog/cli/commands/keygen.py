import click

from ...storage.encryption.secret import new_encryption_key
from ..options import json_option
from ..terminal import print_json


@click.command
@json_option
def command(as_json: bool) -> None:
    """Print a new random encryption key. No store is touched.

    Keep it safe, and give it as TURNLOG_ENCRYPTION_KEY. A store cannot be read without its key.
    """
    if as_json:
        print_json({"key": new_encryption_key()})
    else:
        print(new_encryption_key())
