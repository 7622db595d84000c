"""This module parses a `postgresql://` URL. Its errors quote none of it, since any part may be a misplaced password."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ....log.errors import InvalidInput

# A second `@`, or one after a `/`, means that libpq would take a piece of the password for the host or database.
_URL = re.compile(r"(?P<base>[a-z]+://(?:[^@/]*@)?[^@?]*)(?:\?(?P<query>[^@]*))?")
# After a mistake in the punctuation, libpq would take this option for part of the user, the host or the database.
# Before the `@`, the word may also be a part of the password itself.
_PASSWORD_OPTION = re.compile(r"[^\w:](?:ssl)?password=|password(?:=|%3D)[^@]*$", re.IGNORECASE)
# Each of turnlog's own options has a default, a pattern, and a description for the error message.
_OPTIONS = {
    "schema": ("turnlog", r"(?!pg_)[a-z_][a-z0-9_]{0,62}", "at most 63 lower-case letters, digits and underscores"),
    "connections": ("8", r"[1-9][0-9]{0,2}", "a whole number from 1 to 999"),
    "lease": ("10", r"[1-9][0-9]{0,3}", "a whole number of seconds from 1 to 9999"),
}
# The system's own defaults would wait two hours for a server that has vanished.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


@dataclass(frozen=True)
class Address:
    """An address is a parsed URL: turnlog's own options, and the parameters that go to libpq."""

    name: str
    """This is the location without its password, for error messages."""
    schema: str
    connections: int
    lease: int
    parameters: dict[str, Any] = field(repr=False)
    """These go to libpq, and may hold the password."""


def parse(url: str) -> Address:
    parts = _URL.fullmatch(url)
    query = parts["query"] if parts and parts["query"] else ""
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    libpq_query = "&".join("".join(pair) for pair in pairs if pair[0] not in _OPTIONS)
    given = None
    if parts and not _PASSWORD_OPTION.search(parts["base"]):
        given = _parameters(f"{parts['base']}?{libpq_query}")
    if given is None:
        raise InvalidInput(
            "the PostgreSQL URL is malformed or has an unknown option. Write it as postgresql://user:password@host:"
            "port/database?option=value, and percent-encode any of @ / & % or a space in the user or password."
        )
    options = {key: unquote(value) for key, _, value in pairs}
    schema, connections, lease = (_option(key, options) for key in _OPTIONS)
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if "port" in given else ""
    name = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}?schema={schema}"
    return Address(name, schema, int(connections), int(lease), {**_DEFAULTS, **given, "client_encoding": "UTF8"})


def _parameters(url: str) -> dict[str, Any] | None:
    """Return libpq's reading of `url`, or None if the URL is malformed."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None
    return given if re.fullmatch(r"[0-9,]*", str(given.get("port", ""))) else None


def _option(key: str, given: dict[str, str]) -> str:
    """Return the checked value of one of turnlog's own options, or its default."""
    default, pattern, meaning = _OPTIONS[key]
    value = given.get(key, default)
    if not re.fullmatch(pattern, value):
        raise InvalidInput(f"the PostgreSQL URL's {key} option must be {meaning}.")
    return value
