"""OpenAI's Responses API, used without state on the server."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict, cast

from ...log.blocks import Content
from ...runtime.sync_async import twin
from ..recording import Verbs
from ..requesting import Source, build
from ..rules import RulesArgument
from .incoming import ResponsesDecoder, events_of, parse
from .outgoing import ResponsesEncoder, encode
from .usage import ResponsesMeter

__all__ = [
    "Request",
    "arecord",
    "arequest",
    "astream",
    "encode",
    "events_of",
    "parse",
    "record",
    "request",
    "stream",
    "usage_of",
]


class Request(TypedDict):
    model: str
    input: list[Any]
    tools: NotRequired[list[Any]]


def request(
    source: Source,
    *,
    model: str,
    tools: Iterable[object] | None = None,
    system: str | None = None,
    keep_tokens: int | None = None,
    keep_messages: int | None = None,
    prompt: Content | None = None,
    rules: RulesArgument = None,
    backend: str | None = None,
    **settings: Any,
) -> Request:
    """Return the arguments for `client.responses.create`. `settings` are passed on as they are.

    `backend` is your name for a server other than the usual one. An encrypted item is sent back only
    to the backend that made it.
    """
    options = {
        "system": system,
        "keepTokens": keep_tokens,
        "keepMessages": keep_messages,
        "rules": rules,
        "backend": backend,
    }
    return cast(
        Request,
        build(
            ResponsesEncoder,
            source,
            model,
            tools,
            prompt,
            options,
            {"store": False, "include": ["reasoning.encrypted_content"]} | settings,
        ),
    )


arequest = twin(request)
_verbs = Verbs(ResponsesDecoder)
record, arecord, stream, astream = _verbs.record, _verbs.arecord, _verbs.stream, _verbs.astream
usage_of = ResponsesMeter.usage_of
