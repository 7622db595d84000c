"""Comparing a request with a recorded step.

A request matches if it says what the log holds, as a framework's does, or what `turnlog.providers` makes of that,
with its corrections, limits and budgets.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...log.blocks import Text
from ...log.messages import Message, message_of
from ...log.model_calls import RecordedStep
from ...log.values import thaw
from ...providers import PROVIDERS
from ...providers.encoder import Origin
from ...providers.native import Json, without
from ...providers.rebuilding import ENCODERS
from ...providers.requesting import once
from ...sessions.read.views import Reader
from .meaning import Line, Reading, canonical, common_length

_SCHEMA_FIELDS = ("parameters", "inputschema", "parametersjsonschema")
_NOT_PORTABLE = ("additionalproperties", "propertyordering", "title", "$schema")
"""Clients add or remove these keywords of a schema to suit their API."""
_RETRY_ENVELOPE = Text('<context source="retry">')


class Difference(NamedTuple):
    """The lines of a recorded request, and those of the request that was sent in its place."""

    recorded: list[Line]
    sent: list[Line]

    @property
    def common(self) -> int:
        return common_length(self.recorded, self.sent)


class Options(NamedTuple):
    """What the user has said about how to compare. `Replay` describes each."""

    ignore: Sequence[re.Pattern[str]]
    ignore_tools: bool
    system: str | None


class SentRequest:
    """A request that a program sent through `api`, which can be compared with any number of steps."""

    def __init__(self, api: str, body: Json, options: Options) -> None:
        self._api, self._body, self._options = api, body, options
        self._reading = Reading(options.ignore, unwrap=api == "gemini")
        self._lines = self._parsed(body)
        self.has_unchecked_system = False
        """This is true if the last comparison passed over this request's system prompt, because the log has none."""
        self.has_unchecked_tools = False
        """This is true if it passed over this request's tools for that reason."""

    def difference(self, log: Reader, step: RecordedStep) -> Difference | None:
        """Return how this request differs from the nearest form of the step's, or None if it does not."""
        is_ours = step.request is not None and step.request.provider in ENCODERS
        if self._options.system is not None and not (is_ours and step.system):
            step = dataclasses.replace(step, system=self._options.system)
        logged = {} if step.request_seq is None else log.events[step.request_seq].data
        by_adapter = logged.get("adapter") is True
        has_system = step.system is not None or (step.history and step.history[0].role == "system")
        knows_system = is_ours or has_system or (by_adapter and "options" in logged)
        sent = self._lines if knows_system else list(dropwhile(lambda line: line.speaker == "system", self._lines))
        self.has_unchecked_system = len(sent) < len(self._lines)
        differences = []
        for recorded in self._forms(log, step, logged):
            if recorded == sent:
                return self._tool_difference(step, logged, is_ours=is_ours)
            differences.append(Difference(recorded, sent))
        return max(differences, key=lambda difference: difference.common)

    def _forms(self, log: Reader, step: RecordedStep, logged: Mapping[str, Any]) -> Iterator[list[Line]]:
        """Yield the lines of each request that stands for the step's."""
        history = list(map(_as_a_framework_sends, step.history))
        prompt = [Message("system", (Text(step.system),), -1)] if step.system else []
        yield self._reading.lines([*prompt, *history])
        if prompt and (opening := list(takewhile(lambda message: message.role == "system", history))):
            yield self._reading.lines([*opening, *prompt, *history[len(opening) :]])
        # A request that turnlog builds for an imported session lacks the system prompt in the other agent's header.
        options = without({**logged.get("options", {}), "system": None if "system" in logged else step.system})
        header = without({"model": self._body["model"], "tools": self._body.get("tools"), "options": options})
        for asking in (True, False):
            origin = Origin(log.blob, log.events)
            yield self._parsed(once(ENCODERS[self._api], header, step.history, origin, [], asking=asking))

    def _parsed(self, body: Json) -> list[Line]:
        events = PROVIDERS[self._api].parse(body).events
        messages = [message for event in events if (message := message_of(event))]
        unknown = [Line("unknown", canonical(event.data["message"])) for event in events if "message" in event.data]
        return self._reading.lines(messages) + unknown

    def _tool_difference(self, step: RecordedStep, logged: Mapping[str, Any], *, is_ours: bool) -> Difference | None:
        by_adapter = logged.get("adapter") is True
        offered, knows_tools = self._body.get("tools") or (), is_ours or by_adapter
        self.has_unchecked_tools = bool(offered) and not (self._options.ignore_tools or knows_tools or step.tools)
        if self._options.ignore_tools or step.request is None or not (knows_tools or (step.tools and offered)):
            return None
        if by_adapter:  # An adapter logs only functions, since the settings of a hosted tool can hold credentials.
            offered = list(filter(_is_function, _declarations(offered)))
        compared: Callable[[Any], Any] = _portable
        if self._api == "gemini" and logged.get("beforeConversion"):
            compared = _outline
        elif step.request.provider == self._api != "gemini":
            compared = thaw
        recorded, sent = self._tool_lines(step.tools, compared), self._tool_lines(offered, compared)
        return None if recorded == sent else Difference(recorded, sent)

    def _tool_lines(self, tools: Iterable[Any], compared: Callable[[Any], Any]) -> list[Line]:
        """Return each tool's name and description, and what is `compared` of its parameters, in order of name."""
        lines = []
        for tool in sorted(_declarations(tools), key=_name_of):
            speaker = f"tool {_name_of(tool)}"
            schema: Any = next((tool[name] for name in _SCHEMA_FIELDS if tool.get(name)), {})
            text = f"{tool.get('description') or ''}\n{canonical(compared(schema))}"
            lines += self._reading.split(speaker, text) or [Line(speaker, "")]
        return lines


def _as_a_framework_sends(message: Message) -> Message:
    """Take the envelope off a framework's request to try again, which is logged as context but was sent bare."""
    return replace(message, content=message.content[1:-1]) if message.content[:1] == (_RETRY_ENVELOPE,) else message


def _declarations(tools: Iterable[Any]) -> Iterator[Json]:
    """Yield the fields of each tool, from any API's format."""
    for tool in tools:
        fields = {_plain_name(name): value for name, value in tool.items()} if isinstance(tool, Mapping) else {}
        inner = fields.get("function") or fields.get("custom")
        if fields.get("type") == "namespace":
            yield from _declarations(fields.get("tools") or ())
        elif inner or "functiondeclarations" in fields:
            yield from _declarations([inner] if inner else fields["functiondeclarations"])
        else:
            yield fields or {"name": str(tool)}


def _is_function(tool: Json) -> bool:
    return "name" in tool and tool.get("type", "function") == "function"


def _name_of(tool: Json) -> str:
    return str(tool.get("name") or tool.get("type") or " ".join(tool))


def _plain_name(name: str) -> str:
    """Return a field's name in a form that is the same for snake case and camel case."""
    return name.replace("_", "").lower()


def _outline(schema: Any) -> Any:
    """Return the names of a tool's parameters, and the required ones. A client may rewrite the rest for Gemini."""
    return {"properties": sorted(schema.get("properties") or ()), "required": sorted(schema.get("required") or ())}


def _portable(schema: Any) -> Any:
    """Return a schema without what depends on the API: the case of its keywords and types, and some keywords."""
    if isinstance(schema, list | tuple):
        return [_portable(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    portable: Json = {}
    for name, value in schema.items():
        if name == "properties" and isinstance(value, Mapping):
            portable[name] = {field: _portable(each) for field, each in value.items()}
        elif name == "type" and isinstance(value, str):
            portable[name] = value.lower()
        elif _plain_name(name) not in _NOT_PORTABLE:
            portable[_plain_name(name)] = _portable(value)
    return portable
