"""Logs what a framework sends to a model besides the history, for replays and data sets."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..log.values import to_json
from ..sessions.session import Session

HEADER = "request/header"
UNSEEN: Mapping[str, Any] = {}
"""This is the header of a request that the adapter did not see. It keeps an earlier one from applying."""


def function_tool(name: str, description: str | None, parameters: Any) -> dict[str, Any]:
    return {"type": "function", "name": name, "description": description or "", "parameters": parameters or {}}


def header_of(system: str | None, tools: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the header for a request's function tools, and for its system prompt unless that is None."""
    return {"adapter": True, "tools": list(tools)} | ({} if system is None else {"options": {"system": system}})


def log_header(session: Session, header: Mapping[str, Any], latest: Mapping[str, Any]) -> Mapping[str, Any]:
    """Append `header` if it differs from the `latest` in the log, and return the one that now applies."""
    if header is latest or to_json(header) == to_json(latest):
        return latest
    logged: Mapping[str, Any] = session.append(HEADER, header).data
    return logged
