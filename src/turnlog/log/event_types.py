"""These classes are the built-in event types. Fields that they do not name stay in `event.data`."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from msgspec import field
from msgspec.structs import force_setattr

from .blocks import Blocks, ProviderData, as_blocks
from .payloads import Payload
from .values import FrozenDict

Role: TypeAlias = Literal["system", "user", "assistant"]
TraceParent: TypeAlias = Mapping[str, str]
"""The W3C Trace Context headers that name a span. They are stored so that another process can join its trace."""

CHUNK = "assistant/chunk"
MESSAGE_TYPES = frozenset(
    ["user/message", "system/message", "context/message", "steering/message", "assistant/message", "tool/result"]
)
EDIT_TYPES = frozenset(["history/replace", "history/rewind"])
HISTORY_TYPES = MESSAGE_TYPES | EDIT_TYPES
REDACTION_MARKER = "[REDACTED]"
"""This text stands where redaction has removed a secret."""
NOT_STARTED = "TOOL_NOT_STARTED"
OUTCOME_UNKNOWN = "TOOL_OUTCOME_UNKNOWN"


class _Data(Payload, rename="camel", omit_defaults=True):
    """Built-in data is written in camel case, and without the fields that have their default values."""


class _WithContent(_Data):
    """This base class turns whatever is given as `content` into typed blocks."""

    content: Blocks

    def __post_init__(self) -> None:
        force_setattr(self, "content", as_blocks(self.content))


class Source(_Data):
    """A source says who supplied a message, such as `user` or `plugin`."""

    kind: str


class Usage(_Data):
    """Usage counts a call's tokens. `input_tokens` leaves out cached ones; `output_tokens` includes reasoning.

    `cache_write_1h_tokens` is the part of `cache_write_tokens` that is cached for an hour, which costs more.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_1h_tokens: int | None = field(default=None, name="cacheWrite1hTokens")


class _Sourced(_WithContent):
    source: Source = Source("user")
    provider_data: ProviderData | None = None


class UserMessage(_Sourced, type="user/message"):
    """The user said something to the model."""


class ContextMessage(_Sourced, type="context/message"):
    """The program gave the model some context. The model sees it inside a `<context>` envelope."""


class SteeringMessage(_Sourced, type="steering/message"):
    """Someone corrected the model during a turn. The model sees it inside a `<steering>` envelope."""


class SystemMessage(_WithContent, type="system/message"):
    """The program gave the model instructions."""

    provider_data: ProviderData | None = None


class AssistantMessage(_WithContent, type="assistant/message"):
    """The model replied. `interrupted` marks the text that was kept from a stream that broke off."""

    usage: Usage | None = None
    provider: str | None = None
    model: str | None = None
    finish: str | None = None
    interrupted: bool = False
    provider_data: ProviderData | None = None


class AssistantChunk(_Data, type=CHUNK):
    """The model streamed a piece of block `index`. Chunks are never part of the history.

    `kind` is `text`, `reasoning` or `tool-call`. `id` and `name` are those of the tool call.
    """

    index: int
    kind: str
    delta: str
    id: str | None = None
    name: str | None = None


class _Call(_Data):
    call_id: str
    name: str
    arguments: str


class ToolCalled(_Call, type="tool/call"):
    """The tool's body is about to run."""


class ToolDeferred(_Call, type="tool/deferred"):
    """The call waits for approval."""


class ToolDecided(_Data, type="tool/decided"):
    """Someone approved or refused the deferred call whose key is `call_key`. `arguments` replace the model's."""

    call_id: str
    call_key: str
    approve: bool
    arguments: str | None = None
    by: str | None = None
    reason: str | None = None


class ToolError(_Data):
    code: str


class ToolFinished(_WithContent, type="tool/result", kw_only=True):
    """A tool call got its result, which may be an error."""

    call_id: str
    is_error: bool = False
    error: ToolError | None = None
    provider_data: ProviderData | None = None


class TurnStart(_Data, type="turn/start"):
    turn: int


class Reason(_Data):
    """A reason says why a turn ended, such as `completed` or `interrupted`."""

    kind: str


class TurnEnd(_Data, type="turn/end"):
    turn: int
    reason: Reason


class _StepBoundary(_Data):
    turn: int
    step: int


class StepStart(_StepBoundary, type="step/start"):
    pass


class StepRetry(_StepBoundary, type="step/retry"):
    """The chunks streamed so far in this step are abandoned."""


class StepEnd(_StepBoundary, type="step/end"):
    pass


class RequestHeader(_Data, type="request/header"):
    """This event records what a request holds besides the history. The latest one applies."""

    provider: str | None = None
    model: str | None = None
    tools: Any = None
    settings: FrozenDict[str, Any] | None = None


class RequestUsage(_Data, type="request/usage"):
    """A model call that added no reply, such as one for a title, used these tokens."""

    usage: Usage
    model: str
    purpose: str | None = None


class SessionTitle(_Data, type="session/title"):
    title: str


class SessionRedacted(Payload, type="session/redacted"):
    """A secret was removed from this session at time `at`. Nothing here says what it was."""

    at: int


class Todo(_Data):
    content: str
    status: str


class TodoWrite(_Data, type="todo/write"):
    """This event replaces the session's whole to-do list."""

    todos: tuple[Todo, ...]


class Replacement(_WithContent, kw_only=True):
    """A replacement is a message that `history/replace` puts into the history."""

    role: Role
    interrupted: bool = False
    provider_data: ProviderData | None = None


class HistoryReplace(_Data, type="history/replace"):
    """This edit swaps a span of the history for `messages`.

    The span runs from the message with seq `start` through the one with seq `end`, in the history's order.
    `token_delta` is the change in the history's estimated size, which a projection could not work out for itself.
    """

    start: int
    end: int
    messages: tuple[Replacement, ...]
    token_delta: int | None = None


class HistoryRewind(_Data, type="history/rewind"):
    """This edit makes the history what it was just before seq `before`."""

    before: int
    token_delta: int | None = None
