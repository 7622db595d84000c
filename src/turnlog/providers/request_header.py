"""`request/header`: all that a request holds besides the history."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..log.admission import Draft, admit
from ..log.errors import InvalidInput
from ..log.strict_json import snapshot
from .native import Json, plain, without

EVENT = "request/header"

# These configure the client and not the model, and can hold credentials.
TRANSPORT = ("extra_headers", "extra_query", "timeout", "http_options")
_HISTORY = ("messages", "input", "contents", "previous_response_id", "conversation")
# A hosted tool, a gateway or a data source can be given credentials, at any depth. A schema holds only names.
_CREDENTIAL = re.compile(
    r"(?i)authorization|authentication|api_?auth|auth_?config|token"
    r"|.*(password|headers|credentials?|secrets?|connection_?string)"
    r"|.*(api|access|secret|private|subscription)[-_]?key"
    r"|.*(authorization|auth|access|api|session|bearer|refresh|azure_ad)[-_]?token"
)
# `parameters` is not listed, since a data source has them too. A tool's names are all under one of these.
_SCHEMA = re.compile(r"(?i).*schema|(pattern_?)?properties|\$defs|definitions|input_examples|function_?declarations")


def header_of(provider: str, model: str, tools: Any, options: Json, settings: Mapping[str, Any]) -> Json:
    """Check a request's arguments, and return them as a header.

    `options` are turnlog's own, and `settings` are passed on to the provider.
    """
    if not isinstance(model, str) or not model:
        raise InvalidInput(f"model must be a model's name, not {model!r}.")
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable | None):
        raise InvalidInput(f"tools must be a list in the format of {provider}, not a {type(tools).__name__}.")
    system = options["system"]
    if not isinstance(system, str | None) and not (provider == "anthropic" and _is_text_blocks(system)):
        raise InvalidInput(f"system must be a string, or text blocks for anthropic, not {system!r:.60}.")
    for name in _HISTORY:
        if name in settings:
            raise InvalidInput(f"{name}= cannot be set: the history comes from the session.")
    parts = {"tools": list(tools or ()), "settings": without(settings, *TRANSPORT), "options": without(options)}
    header = {"provider": provider, "model": model, **{name: plain(part) for name, part in parts.items() if part}}
    return dict(snapshot(header, "the request")[0])


def loggable(header: Json) -> Draft:
    """Return the event for a header, without the credentials in its tools and settings."""
    return admit(EVENT, header | {part: _scrubbed(header[part]) for part in ("tools", "settings") if part in header})


def _scrubbed(value: Any) -> Any:
    if not isinstance(value, dict):
        return [_scrubbed(item) for item in value] if isinstance(value, tuple) else value
    return {
        key: item if _SCHEMA.fullmatch(key) else _scrubbed(item)
        for key, item in value.items()
        if not _CREDENTIAL.fullmatch(key)
    }


def _is_text_blocks(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(b, Mapping) and "text" in b for b in value)
