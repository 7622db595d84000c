"""Finding one secret in text or bytes, in each of the ways that it can be spelt there."""

import binascii
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import TypeAlias

from .boundary import clean_text
from .errors import InvalidInput

SHORTEST, LONGEST = 4, 16_384
MARKER = "[REDACTED]"
Span: TypeAlias = tuple[int, int]

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_DEEPEST = 3
"""JSON in a string in JSON: a tool's arguments can hold a file that holds a document."""
_BASE64 = re.compile(r"(data:[^,]{0,200};base64,)?([A-Za-z0-9+/]++={0,2})")


class Secret:
    """It never shows what it holds, in a repr or an error."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidInput(f"a secret must be a string, not {type(text).__name__}.")
        if len(text.strip()) < SHORTEST or len(text) > LONGEST:
            raise InvalidInput(
                f"a secret must have {SHORTEST} to {LONGEST} characters, besides space at its ends. "
                "A shorter one would take ordinary text with it. Nothing was changed."
            )
        text = clean_text(text).replace("\r\n", "\n")
        self._plain = None if "\n" in text else text
        pattern = "|".join(_spellings(text, depth) for depth in range(_DEEPEST, -1, -1))
        self._in_text = re.compile(pattern)
        wide = [re.escape(text.encode(encoding)) for encoding in ("utf-16-le", "utf-16-be")]
        self._in_bytes = re.compile(b"|".join([pattern.encode(), *wide]))
        self._shortest = len(text)
        self._filler = next(chr(code) for code in count(ord("*")) if chr(code) not in text)
        # What takes its place must not make a new occurrence, alone or with the text around it.
        self.marker = self._filler * 8 if "[" in text or "]" in text or text in MARKER else MARKER
        self._name = f"redacted_{os.urandom(4).hex()}"

    def spans(self, text: str) -> list[Span]:
        if self._plain is not None and "\\" not in text and self._plain not in text:
            return []
        return [found.span() for found in self._in_text.finditer(text)]

    def without(self, text: str) -> str:
        """`text` with a marker for each occurrence. Text that is all base64 is looked into as well."""
        if len(text) < self._shortest:
            return text
        if (spans := self.spans(text)) or not (encoded := _BASE64.fullmatch(text)):
            return cut(text, [(*span, self.marker) for span in spans]) if spans else text
        with suppress(binascii.Error):
            if masked := self.masked(binascii.a2b_base64(encoded[2])):
                return (encoded[1] or "") + binascii.b2a_base64(masked, newline=False).decode()
        return text

    def renamed(self, name: str) -> str:
        """Like `without`, for a name that must stay distinct from others, and legal for a provider."""
        if not (spans := self.spans(name)):
            return name
        new = cut(name, [(*span, self._name) for span in spans])
        return self.without(new)

    def masked(self, body: bytes) -> bytes | None:
        """`body` with each occurrence overwritten, so that lengths and offsets hold. None if there is none."""
        filler = self._filler.encode()[:1]
        masked, found = self._in_bytes.subn(lambda match: filler * len(match[0]), body)
        return masked if found else None


def cut(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """`text` with each slice replaced. Slices that overlap share one replacement."""
    parts, done = [], 0
    for start, stop, replacement in sorted(edits):
        if start >= done:
            parts += [text[done:start], replacement]
        done = max(done, stop)
    return "".join([*parts, text[done:]])


def _spellings(text: str, depth: int) -> str:
    """A pattern for `text` after it was written as a JSON string `depth` times, by any encoder."""
    parts = []
    for char in text:
        spelling = _spelling(char, depth)
        parts.append(f"(?:{_spelling(chr(13), depth)})?{spelling}" if char == "\n" else spelling)
    return "".join(parts)


def _spelling(char: str, depth: int) -> str:
    # No encoder escapes a letter or a digit, and a pattern that starts with them is quick to search for.
    if not depth or (char.isascii() and char.isalnum()):
        return re.escape(char)
    slashes = rf"\\{{1,{2 ** (depth - 1)}}}"
    units = char.encode("utf-16-be").hex(" ", 2).split()
    forms = ["".join(f"{slashes}u(?i:{unit})" for unit in units)]
    if char == "\\":
        forms.append(rf"\\{{{2**depth}}}")
    elif char in '"/':
        forms.append(rf"\\{{{int(char == chr(34))},{2**depth - 1}}}{char}")
    else:
        forms.append(slashes + _SHORT_ESCAPES[char] if char in _SHORT_ESCAPES else re.escape(char))
    return f"(?:{'|'.join(forms)})"
