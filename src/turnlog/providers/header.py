"""`request/header`: all that a request holds besides the history."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..log.admission import Draft, admit
from ..log.boundary import snapshot
from ..log.errors import InvalidInput
from .native import Json, plain, without

EVENT = "request/header"

# These configure the client and not the model, and can hold credentials.
TRANSPORT = ("extra_headers", "extra_query", "timeout", "http_options")
_HISTORY = ("messages", "input", "contents", "previous_response_id", "conversation")
_CREDENTIALS = ("authorization", "authorization_token", "headers")


def header_of(provider: str, model: str, tools: Any, options: Json, settings: Mapping[str, Any]) -> Json:
    """`options` are turnlog's, and `settings` the provider's."""
    if not isinstance(model, str) or not model:
        raise InvalidInput(f"model must be a model's name, not {model!r}.")
    if isinstance(tools, str | Mapping):
        raise InvalidInput(f"tools must be a list in the format of {provider}, not a {type(tools).__name__}.")
    if not isinstance(options["system"], str | None) and provider != "anthropic":
        raise InvalidInput(f"system must be a string, not a {type(options['system']).__name__}.")
    for name in _HISTORY:
        if name in settings:
            raise InvalidInput(f"{name}= cannot be set: the history comes from the session.")
    parts = {"tools": list(tools or ()), "settings": without(settings, *TRANSPORT), "options": without(options)}
    header = {"provider": provider, "model": model, **{name: plain(part) for name, part in parts.items() if part}}
    return dict(snapshot(header, "the request")[0])


def loggable(header: Json) -> Draft:
    """The event for a header, without the credentials of MCP servers."""
    logged = dict(header)
    if "tools" in header:
        logged["tools"] = _scrubbed(header["tools"])
    if isinstance(servers := header.get("settings", {}).get("mcp_servers"), tuple):
        logged["settings"] = header["settings"] | {"mcp_servers": _scrubbed(servers)}
    return admit(EVENT, logged)


def _scrubbed(entries: Iterable[Any]) -> list[Any]:
    return [
        {key: value for key, value in entry.items() if key not in _CREDENTIALS} if isinstance(entry, dict) else entry
        for entry in entries
    ]
