"""Splitting events and queries into words. Both backends index these words, so they find the same things."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import add
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from ...log.event_types import MESSAGE_TYPES
from ...log.events import Event
from ...log.strict_json import clean_text

CALL_TYPES = frozenset(["tool/call", "tool/deferred"])
SEARCHED_TYPES = MESSAGE_TYPES | CALL_TYPES | {"history/replace", "session/title"}

# Scripts that are written without spaces (Thai, Lao, Myanmar, Khmer, kana, Han), Hangul, and emoji.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U0001f300-\U0001faff\U00020000-\U0003ffff"
)
# The scripts of India write vowels as marks, which `\w` does not match.
_INDIC = "\u0900-\u0963\u0966-\u0dff"
_WORD_OR_RUN = f"((?:[^\\W_{_UNSPACED}]+|[{_INDIC}]+)++)|([{_UNSPACED}]+)"
_ACCENT = "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\ufe0f]"
"""This matches accents, and also the optional vowels of Hebrew and Arabic."""
_ASCII_WORDS = bytes(ord(char.lower()) if char.isalnum() else 32 for char in map(chr, range(128))).ljust(256)
"""A table for `bytes.translate` that lowers ASCII letters, keeps digits, and turns all else into spaces."""
_PREFIX_LENGTHS = (1, 2, 3, 5, 8)
"""Only these starts of a word are indexed. A query asks for the longest that it has, and the text decides the rest."""
_BEFORE, _AFTER = 60, 120


def text_in(event: Event[Any]) -> str:
    """Return the searchable text of an event, which must be of the `SEARCHED_TYPES`."""
    data = event.data
    if event.type == "session/title":
        return str(data["title"])
    if event.type in CALL_TYPES:
        return f"{data['name']} {_unescaped(data['arguments'])}"
    holders = data["messages"] if event.type == "history/replace" else [data]
    return "\n".join([text for holder in holders for text in _texts(holder["content"])])


def terms_of(text: str) -> set[int]:
    """Return a checksum of each word, so that the index holds no text.

    In a script that is written without spaces, each character and each pair of neighbours counts as a word.
    """
    if text.isascii():
        return _checksums(set(text.encode().translate(_ASCII_WORDS).split()))
    words: set[str] = set()
    for word, run in set(re.findall(_WORD_OR_RUN, _fold(text))):
        words.update([word] if word else [*run, *map(add, run, run[1:])])
    return _checksums(map(str.encode, words))


def prefix_terms_of(text: str) -> set[int]:
    """Return the terms that find a text by the start of a word. Scripts without spaces need none."""
    if text.isascii():
        words = set(text.encode().translate(_ASCII_WORDS).decode().split())
    else:
        words = {word for word, _ in re.findall(_WORD_OR_RUN, _fold(text)) if word}
    return _prefix_terms({word[:length] for length in _PREFIX_LENGTHS for word in words if len(word) >= length})


def _prefix_terms(starts: Iterable[str]) -> set[int]:
    return _checksums([f"{start}*".encode() for start in starts])


def _checksums(words: Iterable[bytes]) -> set[int]:
    return set(map(crc32, words))


class Snippet(NamedTuple):
    text: str
    match: tuple[int, int]


class Query:
    """A parsed query, all of whose phrases must occur. A phrase is what stands between spaces or double quotes.

    With `prefix`, the last word of each phrase may go on in the text.
    """

    def __init__(self, typed: str, *, prefix: bool = False) -> None:
        self.terms: set[int] = set()
        self._phrases: list[re.Pattern[str]] = []
        for quoted, bare in dict.fromkeys(re.findall(r'["“]([^"“”]*)["”]|([^\s"“”]+)', _fold(clean_text(typed)))):
            if not (words := _words(quoted or bare)):
                continue
            if prefix and not _is_unspaced(last := words[-1]):
                longest = max(length for length in _PREFIX_LENGTHS if length <= len(last))
                self.terms |= terms_of(" ".join(words[:-1])) | _prefix_terms([last[:longest]])
                self._phrases.append(_open_phrase(words))
            else:
                self.terms |= terms_of(" ".join(words))
                self._phrases.append(_phrase(words))

    def snippet(self, text: str) -> Snippet | None:
        """Return one line of `text` around the first phrase, or None if any phrase is missing."""
        folded = _fold(text)
        found = []
        for phrase in self._phrases:
            if (match := phrase.search(folded)) is None:
                return None
            found.append(match)
        start, stop = found[0].span()
        if not text.isascii() and folded != text.lower():  # Folding may have moved the match.
            start, stop = _unfolded(text, start, bisect_right) - 1, _unfolded(text, stop, bisect_left)
        stop = min(stop, start + _AFTER)
        before, middle, after = (
            re.sub(r"\s+", " ", part)
            for part in (text[max(start - _BEFORE, 0) : start], text[start:stop], text[stop : stop + _AFTER])
        )
        before, after = before.lstrip(), after.rstrip()
        if start > _BEFORE:
            before = "…" + before
        if stop + _AFTER < len(text):
            after += "…"
        return Snippet(before + middle + after, (len(before), len(before) + len(middle)))


def _words(folded: str) -> list[str]:
    if folded.isascii():  # The full pattern takes longer to compile than a search takes.
        return re.findall("[a-z0-9]+", folded)
    return [word or run for word, run in re.findall(_WORD_OR_RUN, folded)]


def _unfolded(text: str, offset: int, bisect: Callable[..., int]) -> int:
    """Return the position in `text` that corresponds to `offset` in `_fold(text)`."""
    start, piece = 0, ""
    # No piece starts with a character that could combine with the one before, so each folds on its own.
    for found in re.finditer(r"(?s).{1,4096}[^\0-\x7f\u4e00-\u9fff]*", text):
        start, piece = found.start(), found[0]
        if (size := len(_fold(piece))) > offset or found.end() == len(text):
            break
        offset -= size
    return start + bisect(range(len(piece) + 1), offset, key=lambda place: len(_fold(piece[:place])))


def _phrase(words: list[str]) -> re.Pattern[str]:
    """Return a pattern that matches these words in order, with nothing but punctuation or space between them."""
    # Word boundaries are checked only against ASCII: a class of every letter takes a millisecond to compile,
    # and the index has already seen each word whole.
    first, last = words[0], words[-1]
    opening = f"(?<![a-z0-9]{first})" if first[0].isascii() else ""
    closing = "(?![a-z0-9])" if last[-1].isascii() else ""
    return re.compile(first + opening + _following(words[1:]) + closing)


def _open_phrase(words: list[str]) -> re.Pattern[str]:
    """Return a pattern like `_phrase`'s, whose last word may go on."""
    # The index has seen only the first letters, so here the start of the word is checked in every script.
    first = words[0]
    opening = "" if _is_unspaced(first) else f"(?<![^\\W_{_UNSPACED}]{first})(?<![{_INDIC}]{first})"
    return re.compile(first + opening + _following(words[1:]))


def _following(words: list[str]) -> str:
    return "".join([rf"(?>[\W_]*?{word})" for word in words])


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and re.match(f"[{_UNSPACED}]", word) is not None


def _fold(text: str) -> str:
    """Return the text without case, accents or differences of width."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", re.sub(_ACCENT, "", unicodedata.normalize("NFKD", text).casefold()))


def _texts(content: Any) -> Iterator[str]:
    for block in content:
        kind = block["type"]
        if kind == "tool-result":
            yield from _texts(block["content"])
        elif kind == "tool-call":
            yield f"{block['name']} {_unescaped(block['arguments'])}"
        else:
            yield from (_unescaped(text) for key in ("text", "name") if isinstance(text := block.get(key), str))


def _unescaped(text: str) -> str:
    """Decode the escapes of text that looks like JSON, as tool traffic often is. An escape would hide or join words."""
    if text.startswith(("{", "[", '"')) and "\\" in text:
        return clean_text(re.sub(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+', _unescape, text))
    return text


def _unescape(escapes: re.Match[str]) -> str:
    try:
        return msgspec.json.decode(f'"{escapes[0]}"', type=str)
    except msgspec.DecodeError:  # Half of a surrogate pair.
        return "\ufffd"
