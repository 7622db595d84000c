"""Getting encryption keys for a command. They never come from arguments, which other users can see."""

import os
import sys

import click

from ..log.errors import InvalidInput

NEW_VARIABLE = "TURNLOG_NEW_ENCRYPTION_KEY"


def key_from(variable: str, prompt: str, *, is_new: bool = False) -> str:
    """Return the key in an environment variable, or else ask for it. A new key must be typed twice."""
    if variable in os.environ:
        if not os.environ[variable].strip():
            raise InvalidInput(f"{variable} is empty. Set it to a key, such as one from `turnlog keygen`.")
        return os.environ[variable]
    if not sys.stdin.isatty():
        raise InvalidInput(f"this needs a key. Set {variable}, or run it in a terminal, where it will ask.")
    return str(click.prompt(prompt, hide_input=True, confirmation_prompt=is_new, err=True))
