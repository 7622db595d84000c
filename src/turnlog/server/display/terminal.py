"""A program's output as a terminal would show it: in colour, with progress bars at their last state."""

import re

from rich.ansi import AnsiDecoder
from rich.color import ColorSystem
from rich.style import Style

from .colouring import MOST_COLOURED
from .types import Node

_STYLE = re.compile(r"\x1b\[[0-9;]{0,64}m")
# These move the cursor, set a title, mark a link and so on. None of them is text.
_OTHER_CODE = re.compile(
    rf"(?!{_STYLE.pattern})\x1b"
    rf"(?:\[[0-?]{{0,64}}[ -/]?[@-~]|\][^\x07\x1b\n]{{0,2000}}(?:\x07|\x1b\\)|[ -/]?[0-~])?|\x07"
)
_COLOURS = {1: "red", 2: "green", 3: "yellow", 4: "blue", 5: "magenta", 6: "cyan", 8: "dim"}


def has_codes(text: str) -> bool:
    """Return whether a terminal would show `text` otherwise than a page does."""
    return "\x1b" in text or text.count("\r") > text.count("\r\n")


def without_codes(text: str) -> str:
    return _STYLE.sub("", _settled(text)) if has_codes(text) else text


def terminal(text: str) -> list[Node]:
    """Return output as nodes. Backgrounds, black and white are dropped, so that it can be read in either theme."""
    text = _settled(text)
    cut = len(text) if len(text) <= MOST_COLOURED else text.rfind("\n", 0, MOST_COLOURED) + 1
    decoder, nodes = AnsiDecoder(), list[Node]()
    for line in re.findall(r"[^\n]*\n|[^\n]+", text[:cut]):
        decoded, done = decoder.decode_line(line), 0
        for start, end, style in decoded.spans:
            if isinstance(style, Style) and (classes := _classes(style)):
                nodes += [decoded.plain[done:start], ["span", [decoded.plain[start:end]], classes]]
                done = end
        nodes.append(decoded.plain[done:])
    return [node for node in (*nodes, _STYLE.sub("", text[cut:])) if node]


def _settled(text: str) -> str:
    """Return `text` with no codes but styles, and with only the last of the writes to each line."""
    lines = _OTHER_CODE.sub("", text).split("\n")
    return "\n".join([_last_write(line) if "\r" in line else line for line in lines])


def _last_write(line: str) -> str:
    """Return what stands on a line after its carriage returns. A style that was set before them still applies."""
    writes = line.split("\r")
    last = next((n for n in reversed(range(len(writes))) if _STYLE.sub("", writes[n])), 0)
    return "".join([*_STYLE.findall("".join(writes[:last])), *writes[last:]])


def _classes(style: Style) -> str:
    number = None if style.color is None else style.color.downgrade(ColorSystem.STANDARD).number
    colour = None if number is None else _COLOURS.get(number) or _COLOURS.get(number - 8)
    return " ".join(filter(None, [colour, *(name for name in ("bold", "dim", "italic") if getattr(style, name))]))
