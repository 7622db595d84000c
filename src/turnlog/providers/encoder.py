"""The part of turning a history into a provider's messages that is the same for every provider.

An encoder only ever adds to the end of `items`, and what it adds for a message depends only on that message
and those before it. That is why each request extends the last, and why one encoder can serve them all.
"""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ..log.blocks import Block, Reasoning, Text, ToolCall, ToolResult, as_blocks
from ..log.call_events import failed_result
from ..log.event_types import OUTCOME_UNKNOWN
from ..log.events import Event
from ..log.messages import Message, message_of
from ..log.values import thaw
from ..sessions.read.events import Events
from .media import Media
from .native import Json, arguments_text, data_of
from .omissions import Omission
from .pairing import Exchange, pair
from .preparing import Preparer
from .rules import rules_of

CONTINUE = (Text("Continue."),)

_TEXTS = (Text, Reasoning)
_LEGAL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_NO_RESULT = ToolResult("", as_blocks(failed_result("", OUTCOME_UNKNOWN)["content"]), True)


class Origin(NamedTuple):
    """The log behind the messages, which gives their blobs and events.

    A `Cut` gives neither. `trimmed` means that a budget or a limit left something out.
    """

    blob: Callable[[str], bytes] | None = None
    events: Events | None = None
    trimmed: bool = False


class Call(NamedTuple):
    """A call and its result, with an id and a name that the provider accepts."""

    id: str
    name: str
    block: ToolCall
    result: ToolResult

    @property
    def arguments(self) -> str:
        """The call's arguments as the text of a JSON object, whatever the model wrote."""
        return arguments_text(self.block.arguments)


class Encoder:
    """An encoder holds a history in one provider's format, in `items`. Each provider has a subclass."""

    provider: ClassVar[str]
    items_key: ClassVar[str]
    illegal_in_name: ClassVar[re.Pattern[str]] = re.compile(r"[^a-zA-Z0-9_-]")
    longest_name: ClassVar[int] = 64
    depends_on_tools: ClassVar[bool] = False
    alternates = False
    """This is true if the provider wants a user's message before each reply."""
    system_apart: ClassVar[bool] = False
    """This is true if the system prompt is a field apart from the messages, and so can only come first."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        self.tools, self.options = header.get("tools"), header.get("options") or {}
        self.items: list[Json] = []
        self.model: str = header.get("model", "")
        self.rules = rules_of(self.provider, header)
        self.omissions: list[Omission] = []
        self.corrections: set[Omission] = set()
        """These are the changes that lose nothing, and so get no warning."""
        self.seq = -1
        """This is the seq of the message that is being encoded."""
        self.system: list[str] = []
        self.messages: list[Message] = []
        self.origin = Origin()
        self.after_reply = False
        self._has_begun = False
        """This is true once `items` holds more than system messages."""
        self._ids: Counter[str] = Counter()
        self._unanswered: set[str] = set()
        if isinstance(system := self.options.get("system"), str):
            self._add_system((Text(system),))

    def extend(self, messages: list[Message], origin: Origin) -> bool:
        """Encode the messages that are new since the last call.

        Return False if `messages` change what is already encoded, in which case a new encoder is needed.
        """
        fresh = messages[len(self.messages) :]
        self.messages += fresh
        if self.messages != messages:  # Quick, since a message is the same object until an edit.
            return False
        exchanges, orphans, unanswered = pair(fresh)
        if any(orphan.tool_call_id in self._unanswered for orphan in orphans) or not self.admits(fresh, origin):
            return False
        self.origin = origin
        self._unanswered |= unanswered
        if orphans:
            stray = set(map(id, orphans))
            for message in fresh:
                if not stray.isdisjoint(map(id, message.content)):
                    self.omissions.append(Omission(message.seq, "a result was left out, as it answers no call"))
        for exchange in exchanges:
            message = exchange.message
            self.seq = message.seq
            if message.role == "assistant":
                self._exchange(exchange)
            elif message.role == "system":
                self._add_system(message.content)
            else:
                self._add(self.user(message.content))
        self.origin = Origin()  # It would keep the session alive.
        return True

    def ending(self, *, asking: bool) -> list[Json]:
        """Return what must follow `items` for the API to accept the request.

        `asking` means that a reply is wanted now.
        """
        needs_user = asking and self.alternates and (self.after_reply or not self._has_begun)
        if not needs_user and self.items:
            return []
        self._corrected('a user\'s "Continue." was added, as the API wants one before each reply')
        return self.user(CONTINUE)

    def left_out(self, what: str) -> None:
        """Note for the warning that a part of the current message is not sent. `what` must quote none of its text."""
        self.omissions.append(Omission(self.seq, what))

    def append(self, items: list[Json]) -> None:
        """Put items at the end of `items`."""
        self.items += items

    def admits(self, fresh: list[Message], origin: Origin) -> bool:
        """Return whether `fresh` can be added without changing how the earlier messages are encoded."""
        return True

    def body(self, items: list[Json], tools: Any, settings: Json) -> Json:
        """Return every field of the request except its model."""
        return {self.items_key: items, **({"tools": tools} if tools else {}), **settings}

    def seal(self, content: list[Json], request: Json, ending: list[Json]) -> list[Json]:
        """Mark a reply's blocks with what they are bound to, so that a later request can tell whether to replay
        them.

        `request` is the one that the reply answers.
        """
        return content

    def user(self, content: Sequence[Block]) -> list[Json]:
        """Return the items for a user's message, or none if it is blank."""
        raise NotImplementedError

    def assistant(self, message: Message, calls: list[Call]) -> list[Json]:
        """Return the items for a reply and its calls, or none if nothing in it can be sent."""
        raise NotImplementedError

    def results(self, calls: list[Call]) -> list[Json]:
        """Return the items for the results of one reply's calls."""
        raise NotImplementedError

    def attachment(self, found: Media) -> Json | None:
        """Return the provider's part for an image or a file, or None if it does not take this kind."""
        raise NotImplementedError

    def parts(self, content: Iterable[Block]) -> list[str | Json]:
        """Convert a user's or a tool's blocks to texts that are not blank, and parts in the provider's format."""
        parts: list[str | Json] = []
        for block in content:
            if not isinstance(block, _TEXTS):
                block = Preparer(self.provider, self.rules, self.attachment, self.origin.blob).prepare(block).block
            if isinstance(block, Text):
                if block.text and not block.text.isspace():
                    parts.append(block.text)
            elif not isinstance(block, Reasoning):
                parts.append(thaw(data_of(block, self.provider)))
        return parts

    def output(self, result: ToolResult) -> tuple[str, list[str | Json]]:
        """Return a result's text, which is never blank, and a list of all its parts if some are not text."""
        parts = self.parts(result.content)
        texts = [part for part in parts if isinstance(part, str)]
        if len(texts) < len(parts):
            return "\n".join(texts) or "(attached)", parts
        return "\n".join(texts) or ("The tool failed." if result.is_error else "(no output)"), []

    def moved_attachments(self, call: Call, parts: list[str | Json]) -> list[str | Json]:
        """Return a result's attachments under a label, to follow the results in a user's message.

        This is for an API whose results hold only text.
        """
        others = [part for part in parts if not isinstance(part, str)]
        return [f"Attached to the result of call {call.id}:", *others] if others else []

    def _corrected(self, what: str) -> None:
        self.corrections.add(Omission(self.seq, what))

    def _add(self, items: list[Json]) -> None:
        if items:
            self.append(items)
            self.after_reply, self._has_begun = False, True

    def _add_system(self, content: Sequence[Block]) -> None:
        """Add a system message. If the API takes those only at the start, a later one is sent as context."""
        text = "\n".join([block.text for block in content if isinstance(block, Text) and block.text.strip()])
        if not text:
            return
        place = self.rules.system_messages
        if place == "none" and not self.items:
            self._corrected("a system message was sent as the user's, as this model takes none")
            self._add(self.user([Text(text)]))
        elif self.system_apart and not self.items:
            self.system.append(text)
        elif not self.system_apart and (not self.items or (place == "anywhere" and not self.rules.alternating_roles)):
            self.items.append({"role": "system", "content": text})
        elif not self._has_begun:
            self._corrected("a system message was joined to the first")
            self.items[0]["content"] += f"\n\n{text}"
        else:  # Moving it to the top would change the start of every later request.
            self._corrected("a system message was sent as context, as the API takes those only at the start")
            note = message_of(Event("context/message", 0, 0, {"content": text, "source": {"kind": "system"}}))
            self._add(self.user([Text(note.text)] if note else []))

    def _exchange(self, exchange: Exchange) -> None:
        """Add a reply and the results of its calls. A call without a result is given an error."""
        count, calls = len(self.items), []
        if self.alternates and (self.after_reply or not self._has_begun):
            self.items += self.ending(asking=True)
        for block, result in zip(exchange.calls, exchange.results, strict=True):
            name = self.illegal_in_name.sub("_", block.name)[: self.longest_name] or "unnamed"
            calls.append(Call(id := self._call_id(block.id, name), name, block, result or _NO_RESULT))
            if id != block.id:
                self._corrected("a call was given another id, as the API would refuse its own")
            if name != block.name:
                self._corrected("a tool's name was changed, as the API would refuse it")
            if result is None:
                self._corrected("a call that has no result was given an error as one")
        reply = self.assistant(exchange.message, calls)
        if not reply:
            self._corrected("a reply was left out, as nothing in it can be sent")
            del self.items[count:]
            return
        self._add(reply)
        self.after_reply = "paused" not in (exchange.message.provider_data or ())
        if calls:
            self._add(self.results(calls))

    def _call_id(self, logged: str, name: str) -> str:
        """Return the logged id if it is legal and unused, or else one that depends only on the calls before it."""
        form = self.rules.call_ids
        if form == "kimi":  # Kimi's models count the calls of a conversation, and get confused by any other id.
            self._ids[""] += 1
            return f"functions.{name}:{self._ids[''] - 1}"
        chosen, legal = logged, _MISTRAL_ID if form == "mistral" else _LEGAL_ID
        while chosen in self._ids or not legal.fullmatch(chosen):
            self._ids[logged] += 1
            digest = hashlib.sha256(f"{self._ids[logged]}:{logged}".encode())
            chosen = (
                base64.b32encode(digest.digest())[:9].decode()
                if form == "mistral"
                else f"call_{digest.hexdigest()[:24]}"
            )
        self._ids[chosen] = 1
        return chosen
