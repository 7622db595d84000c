"""A provider's stream or whole response, to a reply: everything that does not depend on the provider."""

import os
from collections import defaultdict
from typing import Any, ClassVar, Literal, NamedTuple

from .native import Json, fields_of, without

Kind = Literal["text", "reasoning", "tool-call"]


class Delta(NamedTuple):
    """A piece of the reply's block number `index`. For a call, `text` is a piece of its arguments."""

    kind: Kind
    text: str
    index: int  # type: ignore[assignment]
    id: str | None = None
    name: str | None = None


class Outcome(NamedTuple):
    content: list[Json]
    usage: Json | None
    model: str | None
    finish: str | None
    paused: bool = False
    """The provider wants the reply sent back as it is, to go on with it."""


class Unfinished(Exception):
    """The provider reported a failure in place of the rest of its response."""


class Decoder:
    """`feed` takes a stream's events and adds to `deltas`. `outcome` is None until the stream is complete."""

    provider: ClassVar[str]
    as_json = staticmethod(fields_of)

    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)

    def feed(self, event: Json) -> None:
        raise NotImplementedError

    def outcome(self) -> Outcome | None:
        raise NotImplementedError

    def whole(self, response: Json) -> Outcome:
        raise NotImplementedError

    def emit(self, kind: Kind, text: str, index: int, id: str | None = None, name: str | None = None) -> None:
        if text or id is not None:
            self._pieces[index].append(text)
            self.deltas.append(Delta(kind, text, index, id, name))

    def text(self, index: int) -> str:
        return "".join(self._pieces[index])


def fail_on(error: Any) -> None:
    if error:
        raise Unfinished(error.get("message", error) if isinstance(error, dict) else error)


def new_call_id() -> str:
    """For a server that gives its calls none."""
    return "call_" + os.urandom(12).hex()


def usage_from(
    total_input: int | None, output: int | None, read: int | None, written: int | None, reasoning: int | None
) -> Json:
    """turnlog's usage, in which the input leaves out the cached tokens that `total_input` includes."""
    return without(
        {
            "inputTokens": total_input and max(total_input - (read or 0) - (written or 0), 0),
            "outputTokens": output,
            "cacheReadTokens": read,
            "cacheWriteTokens": written,
            "reasoningTokens": reasoning,
        }
    )
