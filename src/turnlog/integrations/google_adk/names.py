"""Gives each of ADK's sessions, users and apps a turnlog id and labels."""

from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote

from ...log.errors import InvalidInput
from ...log.values import to_json

_LABELS = ("framework", "app", "user")


class Address(NamedTuple):
    """The id of a turnlog session, and the labels that it must have."""

    id: str
    labels: Mapping[str, str]


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if taken := sorted(set(labels or ()).intersection(_LABELS)):
        raise InvalidInput(f"the session service sets the label {taken[0]!r} itself. Use another name.")
    return dict(labels or {})


def address(*names: str, labels: Mapping[str, str]) -> Address:
    """Return the address for an app's name, and perhaps a user's id and then a session's id.

    Colons are escaped, so that no choice of names gives the id of another user's session. The service's `labels` are
    part of the id, because a check of labels passes one that is missing, and would let tenants share a user.
    """
    for name in names:
        if not isinstance(name, str):
            raise InvalidInput(f"an app's name, a user's id and a session's id must be strings, not {name!r}.")
    id = ":".join([prefix_of(labels), *map(_escaped, names)])
    return Address(id, {**labels, **dict(zip(_LABELS, ("google-adk", *names), strict=False))})


def prefix_of(labels: Mapping[str, str]) -> str:
    return f"adk-{sha256(to_json(sorted(labels.items()))).hexdigest()[:24]}" if labels else "adk"


def names_in(id: str, prefix: str) -> list[str]:
    """Return the names that an id was made from, or none if `address` did not make it with that prefix."""
    first, *parts = id.split(":")
    if first != prefix:
        return []
    if "%" not in id:  # A long list is quicker if it unescapes only the ids that need it.
        return parts
    names = [*map(unquote, parts)]
    return names if [*map(_escaped, names)] == parts else []


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace(":", "%3A")
