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
    prefix = f"adk-{sha256(to_json(sorted(labels.items()))).hexdigest()[:24]}" if labels else "adk"
    id = ":".join([prefix, *(name.replace("%", "%25").replace(":", "%3A") for name in names)])
    return Address(id, {**labels, **dict(zip(_LABELS, ("google-adk", *names), strict=False))})


def names_in(id: str, labels: Mapping[str, str]) -> list[str]:
    """Return the names that an id was made from, or none if `address` did not make it with `labels`."""
    names = [unquote(part) for part in id.split(":")[1:]]
    return names if address(*names, labels=labels).id == id else []
