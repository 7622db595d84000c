"""Colouring code with Pygments, within a budget, so that no text can make a page slow."""

import time
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

import msgspec
from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from .types import Node

MOST_COLOURED = 30_000
"""Only this many characters at the start of a text are coloured."""
_LONGEST_LINE = 2000
_MOST_SECONDS = 0.5

# Each of Pygments' lexers, with the other names and the file suffixes of its language. Only these widely used ones are
# offered, since some others take minutes over unlucky input.
_LANGUAGES = {
    "bash": "sh shell zsh shellscript",
    "c": "h",
    "cpp": "c++ cc cxx hpp",
    "csharp": "c# cs",
    "css": "scss",
    "docker": "dockerfile",
    "go": "golang",
    "html": "htm vue svelte",
    "ini": "cfg",
    "java": "",
    "javascript": "js jsx mjs cjs",
    "json": "jsonl jsonc ipynb",
    "kotlin": "kt kts",
    "lua": "",
    "make": "makefile mk",
    "php": "",
    "powershell": "ps1 pwsh",
    "python": "py pyi python3",
    "ruby": "rb",
    "rust": "rs",
    "sql": "",
    "swift": "",
    "toml": "",
    "typescript": "ts tsx mts",
    "xml": "svg plist",
    "yaml": "yml",
}
_LEXER_NAMES = {alias: name for name, aliases in _LANGUAGES.items() for alias in (name, *aliases.split())}
_CLASSES = (
    (token.Comment, "comment"),
    (token.Keyword.Constant, "number"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.String, "string"),
    (token.Number, "number"),
    (token.Name.Tag, "key"),
    (token.Name.Attribute, "key"),
    (token.Name.Variable, "key"),
    (token.Name.Function, "name"),
    (token.Name.Class, "name"),
    (token.Name.Builtin, "name"),
    (token.Name.Decorator, "name"),
)


def language_of(path: str | None) -> str | None:
    """Return what names a file's language: its suffix, or else its whole name, such as `Makefile`."""
    return path and PureWindowsPath(path[-200:]).name.rpartition(".")[2]  # That class takes either kind of slash.


def indented(json: str) -> str:
    """Return valid JSON with its own digits, indented unless it is so long or so deep that this would be costly."""
    if len(json) > MOST_COLOURED:
        return json
    formatted = msgspec.json.format(json)
    return formatted if len(formatted) <= 4 * MOST_COLOURED else json


class Colourer:
    """A colourer colours up to `budget` characters in all, and leaves the rest plain. It never changes a text."""

    def __init__(self, budget: int) -> None:
        self._budget = budget

    def can_colour(self, language: str | None) -> bool:
        return self._budget > 0 and (language or "").lower() in _LEXER_NAMES

    def code(self, text: str, language: str | None) -> list[Node]:
        """Return `text` as nodes, coloured if its language is known."""
        return [piece if kind is None else ["span", [piece], kind] for kind, piece in self._pieces(text, language)]

    def lines(self, lines: list[str], language: str | None) -> list[list[Node]]:
        """Colour lines as one text, so that a string or a comment can span them, and return the nodes of each."""
        found: list[list[Node]] = [[]]
        for kind, piece in self._pieces("\n".join(lines), language):
            for n, part in enumerate(piece.split("\n")):
                if n:
                    found.append([])
                if part:
                    found[-1].append(part if kind is None else ["span", [part], kind])
        return found if lines else []

    def _pieces(self, text: str, language: str | None) -> list[tuple[str | None, str]]:
        name = _LEXER_NAMES.get((language or "").lower())
        start = text[: min(MOST_COLOURED, self._budget)]
        if name is None or not start or max(map(len, start.split("\n"))) > _LONGEST_LINE:
            return [(None, text)]
        self._budget -= len(start)
        lexer, done = _lexer(name), 0
        deadline = time.thread_time() + _MOST_SECONDS
        pieces: list[tuple[str | None, str]] = []
        for _, token_type, piece in lexer.get_tokens_unprocessed(start + "\n"):  # Lexers expect a last newline.
            piece = piece[: len(start) - done]
            if not text.startswith(piece, done):
                break
            if time.thread_time() > deadline:
                self._budget = 0
                break
            done, kind = done + len(piece), _class_of(token_type)
            if pieces and pieces[-1][0] == kind:
                piece = pieces.pop()[1] + piece
            pieces.append((kind, piece))
        return [(kind, piece) for kind, piece in (*pieces, (None, text[done:])) if piece]


@cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name, startinline=True)  # With that option, PHP needs no opening tag.


@cache
def _class_of(token_type: Any) -> str | None:
    return next((name for family, name in _CLASSES if token_type in family), None)
