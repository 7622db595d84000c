"""Reading JSON Lines from a binary stream, a line at a time. A damaged line costs only itself.

Only LF ends a line, since U+2028 and its like may stand unescaped inside a JSON string.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import msgspec

from ..log.boundary import MAX_DEPTH, MAX_EVENT_SIZE

MAX_LINE_SIZE = 2 * MAX_EVENT_SIZE
MAX_NESTING = MAX_DEPTH + 32
"""A record may wrap the deepest data that an event can hold."""

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_SKIP_SIZE = 1024 * 1024
_DECODE = msgspec.json.Decoder().decode
# Every escape is matched, so that the second half of `\\` is never taken for the start of one.
_ESCAPE = re.compile(rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)


class LineSource(Protocol):
    def readline(self, size: int = ..., /) -> bytes: ...


class BadLine(NamedTuple):
    """`number` counts from 1. A `torn` line is an unfinished last one, as a crash or a running writer leaves."""

    number: int
    reason: str
    torn: bool = False

    def __str__(self) -> str:
        return f"line {self.number} is {'cut short' if self.torn else f'damaged: {self.reason}'}"


def read_lines(
    stream: LineSource, on_damage: Callable[[BadLine], object], *, max_size: int = MAX_LINE_SIZE
) -> Iterator[tuple[int, Any]]:
    """Each line's number and JSON value. Blank lines are passed over, and bad ones go to `on_damage`."""
    for number, line in enumerate(iter(partial(stream.readline, max_size + 1), b""), 1):
        if len(line) > max_size and not line.endswith(b"\n"):
            on_damage(BadLine(number, f"it is longer than {max_size:,} bytes"))
            while (rest := stream.readline(_SKIP_SIZE)) and not rest.endswith(b"\n"):
                pass
            continue
        try:
            value = decode_json(line)
        except ValueError as error:
            if line.removeprefix(codecs.BOM_UTF8).strip():
                on_damage(BadLine(number, str(error), torn=not line.endswith(b"\n") and str(error) != _TOO_DEEP))
        else:
            yield number, value


def decode_json(text: bytes) -> Any:
    """One JSON document, with any BOM dropped and escaped lone surrogates as U+FFFD. Raises `ValueError`."""
    try:
        try:
            value = _DECODE(text)
        except msgspec.DecodeError:
            value = _DECODE(_ESCAPE.sub(_paired, text.removeprefix(codecs.BOM_UTF8)))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if len(text) > 2 * MAX_NESTING and text.count(b"{") + text.count(b"[") > MAX_NESTING and _is_too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def _paired(escape: re.Match[bytes]) -> bytes:
    return rb"\ufffd" if escape[1] else escape[0]


def _is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(MAX_NESTING):
        if not level:
            break
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in _CONTAINERS
        ]
    return bool(level)


_CONTAINERS = frozenset((dict, list))
