"""What each adapter and provider stores, as layouts that tell its bookkeeping from its content.

An adapter declares its event types in `EVENTS`, the fields that it adds to built-in events in `FIELDS`, and
its labels in `LABELS`. They are declared here, and not beside the adapter, because redaction must know them
in a process where no framework is installed. A layout must go on describing what earlier releases stored.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from .bookkeeping import (
    CONTENT,
    Fields,
    Layout,
    Table,
    Walk,
    all_of,
    content,
    each,
    encoded,
    kept,
    own,
    positions,
    renamed,
    sealed,
)
from .packed_layouts import opaque, packed, tagged

_ID = re.compile(r"(.*_)?ids?|.*[a-z]Id")
_COUNT = re.compile(r"(?i).*(tokens?|index|count|page_number|seconds|requests|created|_at|_ms)")
_OF_A_CALL = frozenset(["input", "args", "arguments", "call_id", "tool_call_id", "response"])


def _tag(walk: Walk, value: Any) -> Any:
    """Keep a value that is one of a few fixed words. A sentence in its place is scrubbed as content."""
    if not isinstance(value, str):
        return API(walk, value)
    return content(walk, value) if " " in value or not value.isascii() else kept(walk, value)


def _file(walk: Walk, value: Any) -> Any:
    """Scrub a field that holds either a file in base64 or more of the API's JSON."""
    return encoded(walk, value) if isinstance(value, str) else API(walk, value)


def _api_field(name: str, siblings: Mapping[str, Any]) -> Layout:
    """Choose the layout of a field that `API` does not list, from its name and the fields beside it."""
    if name == "data":
        return sealed if siblings.get("type") in ("redacted_thinking", "reasoning.encrypted") else encoded
    if name == "name":
        return renamed if _OF_A_CALL.isdisjoint(siblings) else kept
    if _COUNT.fullmatch(name) and type(siblings.get(name)) in (int, float):
        return own
    return renamed if _ID.fullmatch(name) else API


API: Fields = Fields(
    all_of(_tag, "type role status kind detail phase outcome state language error_code finish_reason stop_reason")
    | all_of(_tag, "media_type mime_type mimeType source_type service_tier execution namespace backend format")
    | all_of(_tag, "model model_name model_id model_provider provider_name toolset_name server_label server_name")
    | all_of(_tag, "tool_type toolType file_type background quality size output_format retrieved_at")
    | all_of(_tag, "reasoning_field requestedModel expires_at")
    | all_of(sealed, "reasoning_opaque continuation_token")
    | all_of(kept, "vector_store_id file_search_store")
    | all_of(kept, "id call_id tool_call_id tool_use_id tool_id file_id container_id approval_request_id tool_name")
    | all_of(sealed, "signature thought_signature thoughtSignature encrypted_content encrypted_index encrypted_stdout")
    | all_of(sealed, "fingerprint system_fingerprint __gemini_function_call_thought_signatures__")
    | all_of(content, "input args arguments response artifact metadata env headers text")
    | all_of(_file, "url image_url document_url file_data base64 result"),
    _api_field,
    keep_names=True,
)
"""JSON in the style of a model API, whose fields mean the same at any depth."""


def _api(**named: Layout) -> Fields:
    """Return the `API` layout with some more named fields."""
    return Fields({**API.named, **named}, API.rest, keep_names=True)


_PROVIDER_DATA = _api(
    **all_of(API, "openai-responses openai-agents gemini"),
    **all_of(_api(prefix=sealed), "openai-chat"),
    anthropic=_api(data=sealed, prefix=sealed),
    langgraph=own,
    paused=own,
)


def _object(walk: Walk, value: Any, *, of_one_value: bool = False) -> Any:
    """Scrub an object as LangGraph's serializer stores most: a module, a class, a value and perhaps a method."""
    if not isinstance(value, list | tuple) or len(value) < 3:
        return _STATE(walk, value)
    module, name = str(value[0]), str(value[1])
    if module.startswith("langchain_core.messages"):
        inner: Layout = _MESSAGE
    elif module in _STANDARD_OBJECTS:
        inner = _STANDARD_OBJECTS[module]
    elif of_one_value:  # An enum's member, or else a box like `SecretStr`.
        inner = _STATE if "Secret" in name else kept
    else:
        inner = _LANGGRAPH_OBJECT if module.startswith("langgraph.") else _ATTRIBUTES
    return positions(kept, kept, inner, kept)(walk, value)


def _parsed(zero: str, *, is_random: bool = False) -> Layout:
    """Return the layout of text that a class parses, and would refuse with a marker in it. `zero` replaces it."""

    def layout(walk: Walk, value: Any) -> Any:
        by_chance = is_random and walk.secret.is_short
        return value if by_chance or content(walk, value) is value else zero

    return layout


def _state_field(name: str, siblings: Mapping[str, Any]) -> Layout:
    """Choose the layout of a field in a graph's state, which can hold messages and calls as plain dicts."""
    if name in ("role", "type") and not {"content", "args"}.isdisjoint(siblings):
        return _tag
    return _STATE if CONTENT.rest(name, siblings) is content else renamed


_OBJECT = tagged(
    {
        0: partial(_object, of_one_value=True),
        6: positions(own, own, own),  # An array's type, shape and order, and then its bytes.
        7: lambda walk, value: _STATE(walk, value),
        8: kept,
    },
    _object,
)
_STATE: Fields = Fields({"msgpackExt": _OBJECT}, _state_field)
_ATTRIBUTES = Fields(_STATE.named, _state_field, keep_names=True)
_LANGGRAPH_OBJECT = Fields({**_STATE.named, "id": kept, "ns": kept}, _state_field, keep_names=True)
_MESSAGE = _api(msgpackExt=_OBJECT, artifact=_STATE, usage_metadata=own)
_STANDARD_OBJECTS = {
    **all_of(_STATE, "builtins collections"),
    **all_of(kept, "datetime ipaddress zoneinfo"),
    "uuid": _parsed("0" * 32, is_random=True),
    "decimal": _parsed("0"),
    "re": positions(_parsed(""), own),
}


def _serialized(walk: Walk, value: Any) -> Any:
    """Scrub the serializer's output, which is stored either as decoded data or as a format's name and bytes."""
    is_opened = isinstance(value, list | tuple) and len(value) == 1
    return (_STATE if is_opened else tagged(all_of(content, "bytes bytearray"), opaque))(walk, value)


_LANGGRAPH_FORMS: dict[str, Layout] = {
    "object": _serialized,
    "other": _serialized,
    "Send": Fields({"node": kept, "arg": _STATE, "timeout": own}),
    "Overwrite": Fields({"value": _STATE}),
    "_DeltaSnapshot": Fields({"value": _STATE}),
}


def _graph_value(layout: Layout) -> Layout:
    return packed(layout, _LANGGRAPH_FORMS, refers_to_events=True)


def _given_message(walk: Walk, value: Any) -> Any:
    """Scrub a message's fields, or a message as the user gave it, which may be a pair of role and content."""
    return (positions(kept, _MESSAGE) if isinstance(value, list | tuple) else _MESSAGE)(walk, value)


_VERSIONS = Table(rest=lambda *_: own)
_CHANNELS = Table(rest=lambda *_: _graph_value(_STATE))
_CHECKPOINT_REST = Fields(
    all_of(own, "v ts")
    | {"channel_versions": _VERSIONS, "versions_seen": Table(rest=lambda *_: _VERSIONS), "updated_channels": kept},
    _state_field,
    keep_names=True,
)
_METADATA = Fields(
    all_of(own, "source step")
    | all_of(_VERSIONS, "parents counters_since_delta_snapshot")
    | {"run_id": kept}
    | dict(_STATE.named),
    _state_field,
)
_LANGGRAPH_ITEM = Fields({"id": kept, "class": own, "value": packed(_given_message, _LANGGRAPH_FORMS)})

_NATIVE_CALL = re.compile("(computer|local_shell|shell|apply_patch)_call(_output)?")


def _is_built_in_call(block: Any) -> bool:
    """Return whether a block is a Responses call of a tool that the client runs, which is named for its type."""
    held = block.get("providerData") if isinstance(block, dict) and block.get("type") == "tool-call" else None
    own = held.get("openai-responses") if isinstance(held, dict) else None
    return isinstance(own, dict) and own.get("type") == block["name"]


def api_documents(message: Mapping[str, Any]) -> Iterator[str]:
    """Yield the texts in a message that stand for the items of built-in tools as JSON, whose fields the API fixes."""
    for block in message["content"] if isinstance(message.get("content"), tuple) else ():
        if _is_built_in_call(block):
            yield block["arguments"]
    items = message.get("agentsItems")
    kinds = [item.get("type") for item in items if isinstance(item, dict)] if isinstance(items, tuple) else []
    if any(isinstance(kind, str) and _NATIVE_CALL.fullmatch(kind) for kind in kinds):
        for block in message["content"]:
            if block["type"] == "tool-call" and block["name"] in kinds:
                yield block["arguments"]
            elif len(kinds) == 1:
                yield from (part["text"] for part in block.get("content", [block]) if "text" in part)


_PYDANTIC_FORMS = {"other": tagged({})}


def _part_field(name: str, siblings: Mapping[str, Any]) -> Layout:
    """Choose the layout of a Pydantic AI field. A tool's return value is content, apart from any files in it."""
    if name == "content" and siblings.get("part_kind") == "tool-return":
        return _RETURNED
    return _PYDANTIC if (layout := _api_field(name, siblings)) is API else layout


def _returned_field(name: str, siblings: Mapping[str, Any]) -> Layout:
    return _RETURNED if CONTENT.rest(name, siblings) is content else renamed


class _Returned(Fields):
    """The layout of what a Pydantic AI tool returned. A file in it has Pydantic AI's own layout."""

    def __call__(self, walk: Walk, value: Any) -> Any:
        is_file = isinstance(value, dict) and {"kind", "media_type"} <= value.keys()
        return _PYDANTIC(walk, value) if is_file else super().__call__(walk, value)


_RETURNED = _Returned(rest=_returned_field)
_PYDANTIC: Fields = Fields(
    dict(API.named)
    | all_of(own, "part_kind timestamp request_timestamp duration usage plain_images")
    | all_of(own, "revision updated_at format_version content_file_digests")
    | all_of(kept, "run_id provider_response_id identifier scope")
    | all_of(_tag, "tool_kind ui_visibility answered_by force_download pricing_provider"),
    _part_field,
    keep_names=True,
)


def _adk_field(name: str, siblings: Mapping[str, Any]) -> Layout:
    """Choose the layout of a field of ADK's own models, which refuse text in place of a number or an enum's member."""
    value = siblings.get(name)
    if type(value) in (int, float):
        return own
    if isinstance(value, str) and _ENUM_MEMBER.fullmatch(value):
        return kept
    return _ADK if (layout := _api_field(name, siblings)) is API else layout


_ENUM_MEMBER = re.compile("[A-Z][A-Z_]*")
_ADK: Fields = Fields(
    dict(API.named)
    | all_of(kept, "author branch isolation_scope invocation_id rewind_before_invocation_id long_running_tool_ids")
    | all_of(kept, "node_info transfer_to_agent route cache_name")
    | all_of(_tag, "model_version auth_type type_ in in_ scheme")
    | all_of(content, "state_delta artifact_delta agent_state custom_metadata output set_model_response payload code")
    | all_of(Table(rest=lambda *_: _ADK), "requested_auth_configs requested_tool_confirmations"),
    _adk_field,
    keep_names=True,
)
_ADK_POSITION = Fields(all_of(own, "time base turn step") | all_of(kept, "id running"))
_ADK_EVENT = Fields(all_of(own, "earlier summary") | {"at": _ADK_POSITION, "event": packed(_ADK, {})})
_ADK_STATE = Fields(all_of(own, "token conversation seq") | {"at": _ADK_POSITION, "values": packed(CONTENT, {})})

_CLAUDE_ENTRIES = packed(
    _api(
        **all_of(kept, "uuid parentUuid logicalParentUuid leafUuid sourceToolAssistantUUID promptUuid lastRowUuid"),
        **all_of(kept, "sessionId agentId toolUseId agentType preservedSegment preservedMessages"),
        **all_of(own, "timestamp version usage"),
        **all_of(_tag, "subtype operation permissionMode userType entrypoint"),
        toolUseResult=Fields({"agentId": kept}),
    ),
    {},
)

EVENTS: dict[str, Layout] = {
    "claude-agent-sdk/entries": Fields({"claudeEntries": _CLAUDE_ENTRIES}),
    "claude-agent-sdk/output": Fields({"name": kept, "output": packed(CONTENT, {})}),
    "claude-agent-sdk/status": own,
    "langgraph/checkpoint": Fields(
        all_of(own, "id parent highest behind first private")
        | {
            "ns": kept,
            "values": _CHANNELS,
            "rest": _graph_value(_CHECKPOINT_REST),
            "metadata": _graph_value(_METADATA),
        },
        keep_names=True,
    ),
    "langgraph/writes": Fields(
        all_of(own, "id task replace")
        | {"ns": kept, "path": kept, "writes": each(positions(own, kept, _graph_value(_STATE)))},
        keep_names=True,
    ),
    "langgraph/removed": own,
    "langgraph/pruned": own,
    "langgraph/status": own,
    "google-adk/event": Fields({"adk": _ADK_EVENT}),
    "google-adk/state": _ADK_STATE,
    "google-adk/proposal": _ADK_STATE,
    "google-adk/receipt": own,
    "google-adk/status": own,
    "adapter/usage": Fields(all_of(own, "usage claudeSpan claudeSummary") | {"model": kept}, keep_names=True),
    "openai-agents/saved": own,
    "pydantic-ai/entry": Fields(
        all_of(own, "shown position") | all_of(kept, "id parent") | {"message": packed(_PYDANTIC, _PYDANTIC_FORMS)}
    ),
    "pydantic-ai/retry": own,
    "pydantic-ai/record": packed(_PYDANTIC, _PYDANTIC_FORMS),
}
"""The layout of the data of each of the adapters' own event types."""

MESSAGE_EVENTS = {"langgraph/message": all_of(own, "type of isError counted") | {"callId": kept}}
"""The adapters' event types whose data is a message's, each with the layouts of its further fields."""

VALUE_EVENTS: dict[str, Callable[[Layout | None], Layout]] = {
    "langgraph/value": lambda layout: Fields({"value": _graph_value(layout or _STATE)})
}
"""The event types that hold a part of a later event's data. Each gives its layout from that of the part."""

FIELDS: dict[str, Layout] = {
    "providerData": _PROVIDER_DATA,
    "langgraph": _LANGGRAPH_ITEM,
    "agentsItems": packed(API, {}),
    "adk": _ADK_EVENT,
    "claudeEntries": _CLAUDE_ENTRIES,
    "subagent": kept,
    "usageKey": kept,
    "draft": own,
    "passedOver": own,
}
"""The layouts of the fields that adapters and providers add to messages and their blocks."""

LABELS = {
    ("framework", "pydantic-ai"): ["scope"],
    ("framework", "google-adk"): ["app", "user"],
    ("framework", "claude-agent-sdk"): ["claude_project", "claude_session", "claude_subpath"],
}
"""For each label and value that mark an adapter's sessions, the other labels that the adapter searches by."""
