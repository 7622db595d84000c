"""Converts one of ADK's events to ordinary messages, with the exact event packed beside them."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from google.adk.events import Event, EventActions
from google.adk.sessions import State

from ...log.errors import InvalidInput
from ...log.values import to_json
from ...providers import gemini
from ..lossless import pack
from ..request_header import UNSEEN

Json = dict[str, Any]

_LARGEST_EVENT = 60 * 1024 * 1024
"""A larger event is refused before anything is appended, so that no part of its write is kept."""


class Scopes(NamedTuple):
    """Values of state, by who shares them. The keys have no prefixes."""

    app: Json
    user: Json
    session: Json


class Draft(NamedTuple):
    """One of ADK's events, ready to append. `messages` holds the type and data of each of its messages."""

    event: Event
    messages: list[tuple[str, Json]]
    packed: Any
    state: Scopes
    spent: Json
    header: Mapping[str, Any] = UNSEEN


def draft_of(event: Event) -> Draft:
    """Convert an event without changing it. Whatever the log would refuse is refused here."""
    actions = event.actions.model_copy(update={"state_delta": _lasting(event.actions.state_delta)})
    document = _as_json(event.model_copy(update={"actions": actions}))
    messages = _messages(document)
    packed = pack(document, [block for _, data in messages for block in data["content"]])
    if len(to_json([packed, messages])) > _LARGEST_EVENT:
        raise InvalidInput(f"event {event.id!r} is over 60 MiB, so it was not stored. Save large data as an artifact.")
    return Draft(event, messages, packed, _split(document["actions"]["state_delta"]), _spent(document))


def scopes_of(state: Mapping[str, Any]) -> Scopes:
    """Split a new session's state by scope, with its values converted to JSON as those of an event are."""
    scopes = _split(_as_json(EventActions(state_delta=_lasting(state)))["state_delta"])
    if len(to_json(pack(list(scopes)))) > _LARGEST_EVENT:
        raise InvalidInput("the state is over 60 MiB, so the session was not created. Save large data as an artifact.")
    return scopes


def merged(scopes: Scopes) -> Json:
    """Return the state as ADK shows it, with a prefix on each shared key."""
    of_app = {State.APP_PREFIX + key: value for key, value in scopes.app.items()}
    return scopes.session | of_app | {State.USER_PREFIX + key: value for key, value in scopes.user.items()}


def _lasting(state: Mapping[str, Any]) -> Json:
    return {key: value for key, value in (state or {}).items() if not str(key).startswith(State.TEMP_PREFIX)}


def _split(state: Json) -> Scopes:
    scopes = Scopes({}, {}, {})
    for key, value in state.items():
        if key.startswith(State.APP_PREFIX):
            scopes.app[key.removeprefix(State.APP_PREFIX)] = value
        elif key.startswith(State.USER_PREFIX):
            scopes.user[key.removeprefix(State.USER_PREFIX)] = value
        else:
            scopes.session[key] = value
    return scopes


def _as_json(model: Event | EventActions) -> Json:
    """Return the JSON that ADK's own services store."""
    try:
        document: Json = msgspec.json.decode(model.model_dump_json(exclude_none=True))
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"ADK cannot convert this to JSON, so nothing was stored: {error}") from error
    return document


def _spent(document: Json) -> Json:
    """Return the fields that say which model made an event, and what that cost."""
    spent = {"model": document["model_version"]} if document.get("model_version") else {}
    if "usage_metadata" in document:
        usage = dict(gemini.usage_of({"usage_metadata": document["usage_metadata"]}))
        if written := document.get("cache_creation_token_count"):  # ADK counts these among the prompt's tokens.
            usage |= {"inputTokens": max(usage.get("inputTokens", 0) - written, 0), "cacheWriteTokens": written}
        spent["usage"] = usage
    return spent


def _messages(document: Json) -> list[tuple[str, Json]]:
    """Return a result for each function response, and then one message for any other parts."""
    content = document.get("content", {})
    parts, role = content.get("parts", []), content.get("role")
    messages = [("tool/result", _result(part["function_response"])) for part in parts if "function_response" in part]
    is_reply = role == "model" or (role is None and document["author"] != "user")
    blocks = [_block(part, is_reply=is_reply) for part in parts if "function_response" not in part]
    if blocks and is_reply:
        messages.append(("assistant/message", {"content": blocks}))
    elif blocks and document["author"] == "user":
        messages.append(("user/message", {"content": blocks}))
    elif blocks:
        messages.append(("context/message", {"content": blocks, "source": {"kind": "plugin"}}))
    return messages


def _result(answer: Json) -> Json:
    response = answer.get("response", {})
    only_value = next(iter(response.values())) if list(response) in (["result"], ["output"], ["error"]) else None
    text = only_value if isinstance(only_value, str) else to_json(response).decode()
    attached = [_block(part, is_reply=False) for part in answer.get("parts", ())]
    content = [{"type": "text", "text": text}, *attached]
    return {"callId": call_id(answer.get("id"), answer.get("name")), "content": content, "isError": "error" in response}


def call_id(id: str | None, name: str | None) -> str:
    """Return the id that pairs a call with its response. The runner gives each call one, but a user may not."""
    return id or name or "unnamed"


def _block(part: Json, *, is_reply: bool) -> Json:
    if is_reply and "function_call" in part:
        call = part["function_call"]
        id, arguments = call_id(call.get("id"), call.get("name")), to_json(call.get("args", {})).decode()
        return {"type": "tool-call", "id": id, "name": call.get("name") or "unnamed", "arguments": arguments}
    if "text" in part:
        return {"type": "reasoning" if is_reply and part.get("thought") else "text", "text": part["text"]}
    if (blob := part.get("inline_data", {})).get("data"):
        media_type = blob.get("mime_type") or "application/octet-stream"
        data = base64.b64encode(base64.urlsafe_b64decode(blob["data"])).decode()
        return {"type": "image" if media_type.startswith("image/") else "file", "mediaType": media_type, "data": data}
    # Code and its output are shown as text, so that search finds them.
    if text := part.get("executable_code", {}).get("code") or part.get("code_execution_result", {}).get("output"):
        return {"type": "text", "text": text}
    return {"type": "native", "providerData": {"gemini": part}}
